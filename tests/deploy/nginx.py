"""A real nginx on loopback, round the configuration files that we ship."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.server.harness import wait_for

ROOT = Path(__file__).resolve().parents[2]


def shipped(name, replacements):
    text = (ROOT / "deploy" / "nginx" / name).read_text(encoding="utf-8")
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"needs {name} on PATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, port, http):
    """`folder/access.log` gets the path and the replicas tried, for each request."""
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    user = "user root;" if os.geteuid() == 0 else ""  # the default one may not exist
    (folder / "nginx.conf").write_text(
        f"{user} daemon off; master_process off; pid nginx.pid; events {{}}\n"
        f"http {{ {temporary} log_format tried '$uri $upstream_addr'; access_log access.log tried;\n{http}\n}}",
        encoding="utf-8",
    )
    process = subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for(lambda: process.poll() is not None or _listens(port))
        assert process.poll() is None, "nginx refused its configuration"
        yield
    finally:
        process.kill()
        process.wait()
