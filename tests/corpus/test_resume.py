"""The output is the same however the work was shared out, interrupted or repeated."""

import gzip
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from papagan.errors import PapaganError
from papagan_training.common.readers import expand_inputs
from papagan_training.corpus import first_pass, language
from papagan_training.corpus.output import open_output
from papagan_training.corpus.plan import Batch, make_stripes
from tests.corpus.prose import clean, contents, prose, rows_of, write_rows

pytestmark = pytest.mark.usefixtures("small_blocks")

# The command, with the blocks of `small_blocks` and with worker processes however small the input.
COMMAND = [
    sys.executable,
    "-c",
    "from papagan_training.corpus import plan, run; plan.SMALLEST_BLOCK = 2**13; run.WORTH_PROCESSES = 0\n"
    "from papagan.cli import main; main()",
    "clean",
]
# Runs a job array as Slurm would with --wait: every task with its own id, output in the file named.
SBATCH = """
import os, shlex, subprocess, sys
lines = [line for line in open(sys.argv[-1], encoding="utf-8") if line.startswith("#SBATCH")]
options = dict(word[2:].partition("=")[::2] for line in lines for word in shlex.split(line)[1:])
assert "wait" in options and options["partition"] == "cpu" and "qos" not in options, options
print("Submitted batch job 7")
tasks = []
for task in range(int(options["array"].split("%")[0].split("-")[1]) + 1):
    log = open(options["output"].replace("%A_%a", f"7_{task}"), "wb")
    env = os.environ | {"SLURM_ARRAY_TASK_ID": str(task), "SLURM_NODELIST": "localhost"}
    tasks.append(subprocess.Popen(["bash", sys.argv[-1]], env=env, cwd="/", stdout=log, stderr=log))
sys.exit(max(task.wait() for task in tasks))
"""


@pytest.fixture
def source(tmp_path):
    """One file of many blocks, whose second half repeats some of the first."""
    rows = [prose(seed % 30) + " Son." * (seed // 35) for seed in range(40)]
    return write_rows(tmp_path / "a.jsonl", [*rows, "kısa", {"text": None}])


@pytest.fixture
def expected(source, tmp_path):
    report = clean(source, tmp_path / "expected")
    assert report["kept"]["documents"] == 30
    assert len(list((tmp_path / "expected/kept").iterdir())) > 3
    return contents(tmp_path / "expected")


@pytest.fixture
def filtered(monkeypatch):
    """The blocks that are cleaned in this process. A `limit` makes the run fail after so many."""

    class Blocks(list):
        limit = None

    blocks, original = Blocks(), first_pass.BlockCleaner.filter

    def counting(self, docs, block):
        if len(blocks) == blocks.limit:
            raise OSError("No space left on device")
        blocks.append(block)
        original(self, docs, block)

    monkeypatch.setattr(first_pass.BlockCleaner, "filter", counting)
    return blocks


def test_one_big_file_is_shared_by_every_worker():
    stripes = make_stripes([Batch("big", (), 10**9), Batch("small", (), 10**5)], 2**20, 16)
    assert [(stripe.batch.key, stripe.count) for stripe in stripes] == [("big", 16)] * 16 + [("small", 1)]


def test_killed_on_two_workers_and_resumed_on_one(tmp_path, filtered):
    source, out = write_rows(tmp_path / "a.jsonl", [prose(seed % 150) for seed in range(200)]), tmp_path / "out"
    process = psutil.Popen([*COMMAND, source, "--out", out, "--workers", "2"])
    while len(list(out.glob(".work/batches/*/0*"))) < 3:
        assert process.poll() is None
        time.sleep(0.005)
    workers = process.children()
    process.kill()
    process.wait()
    deadline = time.monotonic() + 30
    while any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers):
        assert time.monotonic() < deadline, "the workers outlived the command"
        time.sleep(0.05)
    saved = len(list(out.glob(".work/batches/*/0*")))
    clean(source, out)
    redone = len(filtered)
    clean(source, tmp_path / "unbroken")
    assert redone == len(filtered) - redone - saved
    assert contents(out) == contents(tmp_path / "unbroken")


def test_a_failed_run_goes_on_from_its_blocks(source, tmp_path, filtered):
    filtered.limit = 3
    with pytest.raises(PapaganError, match="No space left"):
        clean(source, tmp_path / "out")
    filtered.limit = None
    clean(source, tmp_path / "out")
    in_two_runs = len(filtered)
    clean(source, tmp_path / "unbroken")
    assert len(filtered) == 2 * in_two_runs
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("change", ["settings", "input", "test set", "language file"])
def test_stale_work_is_never_reused(source, tmp_path, filtered, change):
    tests = write_rows(tmp_path / "tests.jsonl", [prose(0)])
    rules = Path(shutil.copy(language.FOLDER / "languages/tr.yaml", tmp_path))
    settings = {"decontaminate": [str(tests)], "lang": str(rules)}
    filtered.limit = 3
    with pytest.raises(PapaganError, match="No space left"):
        clean(source, tmp_path / "out", **settings)
    filtered.limit = None
    if change == "settings":
        settings["min_chars"] = 1010
    elif change == "language file":
        rules.write_bytes(rules.read_bytes().replace(b"code: tr", b"code: en"))
    else:
        write_rows(source if change == "input" else tests, [prose(1)])
    clean(source, tmp_path / "out", **settings)
    clean(source, tmp_path / "fresh", **settings)
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_another_similarity_or_other_code_is_other_work(tmp_path, filtered, monkeypatch):
    source = write_rows(tmp_path / "a.jsonl", [prose(1), f"{prose(2, 1)} {prose(1)}"])
    assert clean(source, tmp_path / "out")["kept"]["documents"] == 1
    assert clean(source, tmp_path / "out", similarity=1)["kept"]["documents"] == 2
    read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"\n" * (path.name == "masks.yaml"))
    filtered.clear()
    clean(source, tmp_path / "out", similarity=1)
    assert filtered


def test_an_input_that_changes_during_the_run_is_noticed(tmp_path, monkeypatch):
    source = write_rows(tmp_path / "a.jsonl", [prose(1)])
    monkeypatch.setattr(first_pass.Repairer, "__call__", lambda _, text: os.utime(source, (0, 0)) or text)
    with pytest.raises(PapaganError, match="changed while it was being read"):
        clean(source, tmp_path / "out")


def test_a_result_that_was_half_replaced_is_not_read(tmp_path, monkeypatch):
    out = tmp_path / "out"
    clean(write_rows(tmp_path / "a.jsonl", [prose(1)]), out)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "hardlink_to", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        clean(write_rows(tmp_path / "b.jsonl", [prose(2)]), out)
    with pytest.raises(PapaganError, match="has not finished"):
        expand_inputs([out])
    clean(tmp_path / "b.jsonl", out)
    assert [row["text"] for row in rows_of(out / "kept")] == [prose(2)]


def test_a_download_is_private_is_fetched_once_and_goes_with_the_work(tmp_path, filtered, monkeypatch):
    streams = [iter([{"text": f"{prose(1)} gizli@ornek.com"}])]
    monkeypatch.setattr("papagan_training.common.readers.hub._stream", lambda dataset: streams.pop())
    out = tmp_path / "out"
    filtered.limit = 0
    with pytest.raises(PapaganError, match="No space left"):
        clean("hf:a/b", out)
    assert any(out.glob(".work/downloads/*/*")) and (out / ".work").stat().st_mode & 0o077 == 0
    filtered.limit = None
    assert clean("hf:a/b", out)["masks"]["email"]["kept"] == 1
    assert not (out / ".work").exists()


def test_a_finished_run_is_redone_only_if_it_has_to_be(source, tmp_path, filtered):
    out = tmp_path / "out"
    clean(source, out)
    first, blocks = contents(out), len(filtered)
    clean(source, out, workers=3)
    assert len(filtered) == blocks
    next((out / "kept").iterdir()).unlink()
    clean(source, out)
    assert contents(out) == first
    (out / "notlar.txt").write_bytes(b"mine")
    clean(write_rows(source, [prose(99)]), out)
    assert [row["text"] for row in rows_of(out / "kept")] == [prose(99)]
    assert (out / "notlar.txt").read_bytes() == b"mine"


def test_a_cut_off_archive_stops_the_run_and_costs_no_finished_work(source, tmp_path, filtered):
    out, archive, packed = tmp_path / "out", tmp_path / "b.jsonl.gz", gzip.compress(b'{"text": "%d"}\n' % 10**90)
    clean(source, out)
    before = rows_of(out / "kept")
    archive.write_bytes(packed[:-5])
    with pytest.raises(PapaganError, match=r"b\.jsonl\.gz is cut off"):
        clean(tmp_path / "*.jsonl*", out)
    assert rows_of(out / "kept") == before
    archive.write_bytes(packed)
    filtered.clear()
    assert clean(tmp_path / "*.jsonl*", out)["input"]["rows"] == 43
    assert len(filtered) == 1


def test_a_folder_of_other_files_or_of_a_running_command_is_refused(source, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/report.html").write_bytes(b"mine")
    with pytest.raises(PapaganError, match="did not write"):
        clean(source, tmp_path / "mine")
    assert contents(tmp_path / "mine") == {"report.html": b"mine"}
    with open_output(tmp_path / "out"), pytest.raises(PapaganError, match="Another"):
        clean(source, tmp_path / "out")


def test_slurm(source, expected, tmp_path, monkeypatch):
    scripts = {
        "sbatch": f"#!{sys.executable}{SBATCH}",
        "srun": '#!/bin/sh\nshift 2\nexec "$@"',
        "scontrol": "#!/bin/sh\necho localhost",
    }
    (tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(script, encoding="utf-8")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr("papagan_training.corpus.run.WORTH_PROCESSES", 0)
    out = tmp_path / "on slurm"
    with pytest.raises(PapaganError, match="sbatch failed"):
        clean(source, out, executor="slurm", slurm={"partition": "yok"})
    clean(source, out, executor="slurm", workers=2, slurm={"partition": "cpu"})
    assert contents(out) == expected


def test_ray(source, expected, tmp_path):
    """Ray runs only where it can reach nothing: in a network namespace with loopback alone."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the ray extra")
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs unshare, ip and the right to make a network namespace")
    # Ray's socket paths are too long under pytest's folders.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        with open(f"{home}/ray_bootstrap_config.yaml", "wb") as stub:  # noqa: PTH123
            stub.write(b"{}\n")
        env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        env |= {"HOME": home, "TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        options = ["--out", tmp_path / "out", "--executor", "ray", "--workers", "2"]
        subprocess.run([*isolated, *COMMAND, source, *options], env=env, check=True)
    assert contents(tmp_path / "out") == expected
