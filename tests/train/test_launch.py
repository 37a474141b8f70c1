"""`--processes`, with shell scripts in Python's place."""

import sys

import pytest

from papagan.errors import PapaganError
from papagan_training.train import launch


@pytest.fixture
def start(tmp_path, monkeypatch):
    def run(script):
        program = tmp_path / "python"
        program.write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n", encoding="utf-8")
        program.chmod(0o700)
        monkeypatch.setattr(sys, "executable", str(program))
        return launch.launch(["sft", "a b"], 2)

    return run


def test_each_process_gets_its_rank_and_the_same_command(start, capfd):
    assert start('echo "$RANK $LOCAL_RANK $WORLD_SIZE $3 [$4]"') == 0
    assert sorted(capfd.readouterr().out.splitlines()) == ["0 0 2 sft [a b]", "1 1 2 sft [a b]"]


def test_a_process_that_dies_ends_the_others(start, monkeypatch):
    monkeypatch.setattr(launch, "_GRACE_SECONDS", 0)
    with pytest.raises(PapaganError, match="ended by SIGKILL"):
        start("[ $RANK = 1 ] && kill -9 $$; exec sleep 1000")


def test_sigterm_is_passed_on_and_the_save_awaited(start, tmp_path):
    script = (
        "trap 'sleep 0.2; touch saved-$RANK; exit 143' TERM; touch ready-$RANK\n"
        "[ $RANK = 0 ] && { until [ -e ready-1 ]; do sleep 0.05; done; sleep 0.1; kill $PPID; }\n"
        "while :; do sleep 0.05; done"
    )
    assert start(script) == 143
    assert len(list(tmp_path.glob("saved-*"))) == 2
