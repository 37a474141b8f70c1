"""Outputs appear whole or not at all, whatever else happens."""

import errno
import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from papagan.files import WriteError, remove_abandoned, write_aside
from papagan.formats.folder.arrays import save_arrays

WRITER = """
import sys, pathlib, papagan.files
with papagan.files.write_aside(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text('half')
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("kind", ["file", "file, no links", "folder"])
def test_the_loser_of_a_race_says_so_and_replaces_nothing(tmp_path, monkeypatch, kind):
    def no_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def fill(draft, text):
        if kind == "folder":
            draft.mkdir()
        (draft / "inside" if kind == "folder" else draft).write_text(text, encoding="utf-8")

    if kind == "file, no links":
        monkeypatch.setattr(os, "link", no_link)
    out = tmp_path / "out"
    with pytest.raises(WriteError, match="appeared while this was writing"), write_aside(out, replace=False) as slow:
        fill(slow, "slow")
        with write_aside(out, replace=False) as quick:
            fill(quick, "quick")
    assert list(tmp_path.iterdir()) == [out]
    assert (out / "inside" if kind == "folder" else out).read_text(encoding="utf-8") == "quick"


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_disk_without_room_is_named_and_nothing_is_kept(tmp_path):
    with (
        pytest.raises(WriteError, match=r"no room for .*out") as caught,
        files_limited_to(2**20),
        write_aside(tmp_path / "out") as draft,
    ):
        save_arrays(draft, {"a": np.zeros(2**20)})
    assert (caught.value.errno, list(tmp_path.iterdir())) == (errno.EFBIG, [])


def test_a_killed_writers_folder_goes_and_a_live_ones_stays(tmp_path):
    (tmp_path / ".notes.partial").mkdir()
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "a"], stdin=-1, stdout=-1) as writer:
        writer.stdout.readline()
        remove_abandoned(tmp_path)
        assert len(list(tmp_path.glob(".a.*.partial/a"))) == 1
        writer.kill()
    with write_aside(tmp_path / "b", replace=False) as draft:
        draft.touch()
    assert {path.name for path in tmp_path.iterdir()} == {".notes.partial", "b"}


def test_another_machines_folder_goes_after_a_day(tmp_path):
    theirs = tmp_path / ".a.abcd_123-00000000.partial"
    theirs.mkdir()
    remove_abandoned(tmp_path)
    assert theirs.exists()
    os.utime(theirs, (0, 0))
    remove_abandoned(tmp_path)
    assert not theirs.exists()
