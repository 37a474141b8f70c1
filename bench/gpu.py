"""Checks the GPU path against float32, then times it, all within ten minutes.

    python bench/gpu.py                everything
    python bench/gpu.py kernels int8   only these steps

For a GPU machine that has PyTorch but no network, first run this elsewhere and take bench/wheels along:

    python bench/gpu.py --gather

Each step has a process of its own, and its result goes to OUT/gpu.md as it ends; all output goes to OUT/gpu.log.
This file imports only the standard library, so that it starts anywhere.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT, WHEELS = HERE.parent, HERE / "wheels"
# What an image made for PyTorch usually lacks. hatchling installs this checkout there.
GATHERED = ("llguidance", "gguf", "fastapi", "uvicorn[standard]", "pydantic", "typer", "hatchling")
MOST_WHEEL_BYTES = 48 * 2**20  # so that the checkout and its wheels stay under 64 MiB
TESTS = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
TORCH_TESTS = ROOT / "tests/backends/torch"


def gather(python: str) -> None:
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(5, 36)]
    platforms += [f"--platform=manylinux{name}_x86_64" for name in (1, 2010, 2014)]
    with tempfile.TemporaryDirectory() as scratch:
        target = ["--only-binary=:all:", "--implementation=cp", f"--python-version={python}", *platforms]
        download = ["download", "--quiet", "--constraint", ROOT / "constraints.txt", "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", *download, *target, *GATHERED], check=True)
        WHEELS.mkdir(exist_ok=True)
        for old in WHEELS.glob("*.whl"):  # two versions of one package would stop the installation
            old.unlink()
        for wheel in Path(scratch).glob("*.whl"):
            if not wheel.name.startswith("numpy-"):  # the machine's own was built to match its torch
                shutil.move(wheel, WHEELS)
    sizes = [wheel.stat().st_size for wheel in WHEELS.glob("*.whl")]
    print(f"{len(sizes)} wheels for Python {python}, {sum(sizes) / 2**20:.1f} MiB, in {WHEELS}")
    if sum(sizes) > MOST_WHEEL_BYTES:
        sys.exit(f"That is over {MOST_WHEEL_BYTES / 2**20:.0f} MiB.")


def install(site: Path) -> None:
    """The gathered wheels and this checkout, for the steps alone. The machine's own packages stay as they are."""
    offline = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--find-links", WHEELS, "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, *WHEELS.glob("*.whl"), ROOT], check=True)
    os.environ["PYTHONPATH"] = str(site)


def steps(options: argparse.Namespace) -> tuple[dict[str, list], dict[str, list]]:
    """The checks, which run side by side, and the timings, which run alone. Each is Python's arguments."""

    def own(name: str) -> list:
        return [HERE / "gpu_steps.py", name, "--device", options.device, "--preset", options.preset]

    checks = {
        "doctor": ["-m", "papagan", "doctor", "--backend", "torch", "--device", options.device],
        "kernels": [*TESTS, TORCH_TESTS / "test_kernels.py", "-k", "not compile and not steps_of_every_kind"],
        "graphs": [*TESTS, TORCH_TESTS / "test_kernels.py", "-k", "steps_of_every_kind"],
        "sampling": [*TESTS, TORCH_TESTS / "test_sampler.py", TORCH_TESTS / "test_backend.py", "-k", "not pythia"],
        **{name: own(name) for name in ("mini", "16-bit", "int8", "adapters", "training")},
    }
    timings = {name: own(name) for name in ("16-bit-speed", "int8-speed", "adapters-speed", "training-speed")}
    return checks, timings


class Report:
    def __init__(self, out: Path, seconds: float) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self.table, self.log = out / "gpu.md", out / "gpu.log"
        self.table.write_text("| Step | Result | Seconds | Last line |\n|---|---|---|---|\n", encoding="utf-8")
        self.log.write_text("", encoding="utf-8")
        self.deadline = time.monotonic() + seconds
        self.failed: list[str] = []
        self._lock = threading.Lock()

    def run(self, name: str, arguments: list, seconds: float) -> None:
        started = time.monotonic()
        result, output = run_python(arguments, min(seconds, self.deadline - started))
        last = output.strip().rpartition("\n")[2].replace("|", "/")
        row = f"| {name} | {result} | {time.monotonic() - started:.0f} | {last} |\n"
        with self._lock, self.table.open("a", encoding="utf-8") as table, self.log.open("a", encoding="utf-8") as log:
            table.write(row)
            log.write(f"===== {name}: {result}\n{output}\n")
            print(row, end="", flush=True)
            if result != "passed":
                self.failed.append(name)


def run_python(arguments: list, seconds: float) -> tuple[str, str]:
    """How it ended, and what it printed."""
    if seconds <= 0:
        return "no time left", ""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
        try:
            result = "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            result = "TIMED OUT"
        finally:
            with suppress(ProcessLookupError):  # a server that it left would hold the card's memory
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return result, output.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="*")
    parser.add_argument("--gather", nargs="?", const="3.12", metavar="PYTHON", help="only download wheels")
    parser.add_argument("--device", default="cuda", help="cpu rehearses, with Triton's interpreter")
    parser.add_argument("--preset", default="papagan-1.3b", help="the model's shape; tiny is for a rehearsal")
    parser.add_argument("--out", type=Path, default=HERE / "results")
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    parser.add_argument("--jobs", type=int, default=9, help="checks at once; a full-size one takes up to 12 GB")
    options = parser.parse_args()
    if options.gather:
        return gather(options.gather)
    checks, timings = steps(options)
    unknown = set(options.steps) - {*checks, *timings}
    if unknown:
        parser.error(f"no step {min(unknown)}; the steps are {', '.join([*checks, *timings])}")
    wanted = options.steps or [*checks, *timings]
    report = Report(options.out, options.seconds)
    os.environ |= {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as site:
        if any(WHEELS.glob("*.whl")):
            install(Path(site))
        with ThreadPoolExecutor(options.jobs) as pool:
            running = [pool.submit(report.run, n, checks[n], options.seconds / 2) for n in checks if n in wanted]
        for future in running:
            future.result()
        wrong = list(report.failed)
        for name in (name for name in timings if name in wanted):
            report.run(name, timings[name], options.seconds / 3)
    if wrong:
        print(f"The timings mean little until these checks pass: {', '.join(wrong)}.")
    sys.exit(f"See {report.log}." if report.failed else 0)


if __name__ == "__main__":
    main()
