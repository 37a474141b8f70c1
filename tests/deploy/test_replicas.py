"""deploy/nginx/replicas.conf in front of two real servers."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil

from tests.deploy.nginx import free_port, nginx, program, shipped
from tests.server.harness import CHAT, HELLO, Client, command, error_of, wait_for


def test_killing_a_replica_under_load_fails_no_request(tiny_model, tmp_path):
    program("nginx")
    with ExitStack() as stack:
        one, two = (stack.enter_context(command(tmp_path / f"{n}.log", tiny_model, "--device", "cpu")) for n in (1, 2))
        port = free_port()
        # Docker's name server is not here, so the replicas are listed.
        listed = f"server 127.0.0.1:{one.port} fail_timeout=5s; server 127.0.0.1:{two.port}"
        changes = {"server replicas:8000 resolve": listed, "listen 8000": f"listen 127.0.0.1:{port}"}
        stack.enter_context(nginx(tmp_path, port, shipped("replicas.conf", changes)))
        front = stack.enter_context(Client(port))
        for replica in (one, two):
            wait_for(lambda replica=replica: replica.get("/health").is_success, 120)

        def tried(path):
            lines = (tmp_path / "access.log").read_text(encoding="utf-8").splitlines()
            return [line.removeprefix(path) for line in lines if line.startswith(f"{path} ")]

        for _ in range(4):
            assert front.post("/v1/responses", json={"input": "Merhaba", "max_output_tokens": 16}).is_success
        assert len(set(tried("/v1/responses"))) == 1  # only the replica that wrote a response remembers it
        assert front.get("/metrics").status_code == 404
        assert error_of(front.get("/v1/models", headers={"Host": "elsewhere.example"}), 403)

        done, answers = threading.Event(), []

        def load():
            while not done.is_set():
                answers.append(front.chat(max_tokens=60, ignore_eos=True)["usage"]["completion_tokens"])

        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(load) for _ in range(8)]
            try:
                wait_for(lambda: len(set(tried(CHAT))) == 2 and one.metric("sequences_running"))
                for process in (one.process, *psutil.Process(one.process.pid).children()):
                    process.kill()
                before = len(answers)
                wait_for(lambda: len(answers) > before + 24 or any(client.done() for client in clients))
            finally:
                done.set()
        assert [client.exception() for client in clients] == [None] * 8
        assert set(answers) == {60}
        assert any("," in replicas for replicas in tried(CHAT))  # some were sent a second time
        assert front.frames(CHAT, messages=HELLO, max_tokens=4)[-1] == "[DONE]"

        two.process.send_signal(signal.SIGTERM)
        two.process.wait(30)
        refusal = front.post(CHAT, json={"messages": HELLO})
        assert error_of(refusal, 503)["code"] == "server_unavailable"
        assert refusal.headers["Retry-After"]
