"""Running one pass's tasks on this machine, Ray or Slurm, through datatrove's executors."""

import logging
import multiprocessing
import os
import re
import shlex
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import loguru
from datatrove.executor import LocalPipelineExecutor, RayPipelineExecutor, SlurmPipelineExecutor
from datatrove.pipeline.base import PipelineStep

from papagan.errors import PapaganError, needs_extra
from papagan.files import write_aside
from papagan_training.corpus.settings import CleanSettings

logger = logging.getLogger(__name__)
# At import, so that it holds in every worker: datatrove's log of a failure would print the documents in hand.
loguru.logger.disable("datatrove")

# Does its share of a pass, yielding after each piece of work that it saves.
Task = Callable[[list[Any]], Iterator[None]]
SLURM_DEFAULTS = {"time": "12:00:00", "mem-per-cpu": "2G"}


class Shares(PipelineStep):
    """Each rank does one share. All stop once `launch` is gone, or one of them has failed."""

    name = type = "papagan clean"

    def __init__(self, task: Task, shares: list[list[Any]], launch: Path) -> None:
        super().__init__()
        self._task, self._shares, self._launch = task, shares, launch

    def run(self, data: Any, rank: int = 0, world_size: int = 1) -> Any:
        running = self._launch / "running"
        steps = self._task(self._shares[rank])
        try:
            while running.exists() and next(steps, True) is None:
                pass
        except Exception as error:
            expected = isinstance(error, PapaganError | OSError)
            with write_aside(self._launch / f"error-{rank}") as draft:
                draft.write_text(str(error) if expected else traceback.format_exc(), "utf-8", "replace")
            running.unlink(missing_ok=True)


class Runner:
    """Holds the worker processes or the Ray connection from one pass to the next."""

    def __init__(self, settings: CleanSettings, work: Path, stack: ExitStack) -> None:
        self._settings, self._launches, self._stack = settings, work / "launches", stack
        self._pool: ProcessPoolExecutor | None = None
        # This also stops whatever a killed run left going.
        shutil.rmtree(self._launches, ignore_errors=True)
        if settings.executor == "ray":
            available = stack.enter_context(_ray_cluster(settings.ray_address))
        elif settings.executor == "slurm":
            _check_slurm(settings.slurm)
            available = 16
        else:
            available = _cores()
        self.workers = settings.workers or available

    def run(self, task: Task, units: list[Any], done: Callable[[Any], bool], parallel: bool = True) -> None:
        """Do the units that are not done yet. Without `parallel`, a local run starts no process."""
        if not (units := [unit for unit in units if not done(unit)]):
            return
        # Local tasks cost nothing to start, so more of them even out the load.
        count = min(len(units), self.workers * (4 if self._settings.executor == "local" else 1))
        launch = self._launches / uuid.uuid4().hex
        launch.mkdir(parents=True)
        (launch / "running").touch()
        step = Shares(task, [units[rank::count] for rank in range(count)], launch)
        try:
            self._launch({"pipeline": [step], "tasks": count, "logging_dir": str(launch)}, parallel and count > 1)
        finally:
            (launch / "running").unlink(missing_ok=True)
        for error in sorted(launch.glob("error-*")):
            message = error.read_text(encoding="utf-8")
            shutil.rmtree(launch, ignore_errors=True)  # The message may quote the input, unmasked.
            raise PapaganError(message)
        if not all(map(done, units)):
            raise PapaganError(
                f"Some workers stopped early; their logs are in {launch}. Every machine must see the inputs and --out "
                "at the same paths. Run the command again to go on from here."
            )

    def _launch(self, options: dict[str, Any], parallel: bool) -> None:
        if self._settings.executor == "ray":
            RayPipelineExecutor(**options, workers=self.workers, mem_per_cpu_gb=1).run()
        elif self._settings.executor == "slurm":
            _Slurm(self._settings.slurm, **options, workers=self.workers).submit()
        else:
            # datatrove's own pool waits for ever if a worker is killed, and starts afresh for every pass.
            each = self._processes().map if parallel and self.workers > 1 else map
            try:
                list(each(LocalPipelineExecutor(**options)._run_for_rank, range(options["tasks"])))
            except BrokenProcessPool:
                raise PapaganError(
                    "A worker process died, perhaps for lack of memory. "
                    "Run the command again, with fewer --workers, to go on from here."
                ) from None

    def _processes(self) -> ProcessPoolExecutor:
        if self._pool is None:
            pool = ProcessPoolExecutor(self.workers, multiprocessing.get_context("spawn"), _end_with_parent)
            self._pool = self._stack.enter_context(pool)
        return self._pool


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _end_with_parent() -> None:
    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    # Ctrl-C reaches every process; the parent answers it, and the workers stop after their block.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _ray_cluster(address: str | None) -> Iterator[int]:
    """Join the cluster at `address`, or start a private one on loopback. Yields its number of cores."""
    address = address or os.environ.get("RAY_ADDRESS")
    private = address in (None, "local")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if private:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Read when Ray is imported.
    with needs_extra("ray"):
        import ray
    with ExitStack() as stack:
        if not ray.is_initialized():
            options = {"logging_level": logging.ERROR, "log_to_driver": False}
            stack.callback(ray.shutdown)
            if private:
                logger.info("No --ray-address: starting Ray on this machine alone.")
                with _home_without_cloud(Path(stack.enter_context(tempfile.TemporaryDirectory()))):
                    ray.init("local", include_dashboard=False, object_store_memory=2**27, **options)
            else:
                try:
                    ray.init(address, **options)
                except (ConnectionError, ValueError) as error:
                    raise PapaganError(f"Cannot join the Ray cluster at {address}: {error}") from None
        yield max(1, int(ray.cluster_resources().get("CPU", 1)))


@contextmanager
def _home_without_cloud(home: Path) -> Iterator[None]:
    """Even with usage statistics off, a starting Ray asks cloud metadata addresses unless this file is in its home."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    before = os.environ.get("HOME") or str(Path.home())
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = str(home)
    try:
        yield
    finally:
        os.environ["HOME"] = before


def _check_slurm(options: dict[str, str]) -> None:
    if not shutil.which("sbatch"):
        raise PapaganError("--executor slurm needs sbatch, which is not on PATH. Run this on a login node.")
    for name, value in options.items():
        if not re.fullmatch(r"[a-z][a-z-]*", name) or "\n" in value or name in ("array", "wait"):
            raise PapaganError(f"--slurm {name}={value} is not an sbatch option that can be set here.")


class _Slurm(SlurmPipelineExecutor):
    """One job array that is waited for, on the cluster's own default partition and with this very Python."""

    def __init__(self, options: dict[str, str], **arguments: Any) -> None:
        super().__init__(**arguments, time="", partition="", qos="", job_name="papagan-clean")
        self.options = options

    def submit(self) -> None:
        try:
            self.launch_job()
        except subprocess.CalledProcessError as error:
            raise PapaganError(
                f"sbatch failed with status {error.returncode}; any logs are in {self.slurm_logs_folder}. "
                "Run the command again to go on from here."
            ) from None

    def get_sbatch_args(self, max_array: int = 1) -> dict[str, str]:
        arguments = super().get_sbatch_args(max_array) | SLURM_DEFAULTS | self.options | {"wait": ""}
        if "partition" not in self.options:
            del arguments["partition"]
        if "mem" in self.options:
            del arguments["mem-per-cpu"]
        return {name: shlex.quote(str(value)) if " " in str(value) else value for name, value in arguments.items()}

    def get_launch_file_contents(self, sbatch_args: dict[str, str], run_script: str) -> str:
        pickled = self.logging_dir.resolve_paths("executor.pik")
        command = ["srun", "-n", "1", sys.executable, "-m", "datatrove.tools.launch_pickled_pipeline", pickled]
        return super().get_launch_file_contents(sbatch_args, shlex.join(command))

    def launch_merge_stats(self) -> None:
        """The report has the figures, so no second job is queued for them."""
