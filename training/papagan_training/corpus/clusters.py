"""Running a pass's tasks on Ray or Slurm, through datatrove's executors."""

import logging
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import loguru
from datatrove.executor import RayPipelineExecutor, SlurmPipelineExecutor
from datatrove.pipeline.base import PipelineStep

from papagan.errors import PapaganError, needs_extra
from papagan_training.corpus.settings import CleanSettings

logger = logging.getLogger(__name__)
# At import, so that it holds in every worker: datatrove's log of a failure would print the documents in hand.
loguru.logger.disable("datatrove")

SLURM_DEFAULTS = {"time": "12:00:00", "mem-per-cpu": "2G"}
_SLURM_WORKERS = 16


class Cluster:
    def __init__(self, settings: CleanSettings, stack: ExitStack) -> None:
        self._settings = settings
        if settings.executor == "ray":
            available = stack.enter_context(_ray_cluster(settings.ray_address))
        else:
            _check_slurm(settings.slurm)
            available = _SLURM_WORKERS
        self.workers = settings.workers or available

    def run(self, work: Callable[[int], None], ranks: int, logs: Path) -> None:
        options: Any = {"pipeline": [_Step(work)], "tasks": ranks, "workers": self.workers, "logging_dir": str(logs)}
        if self._settings.executor == "ray":
            RayPipelineExecutor(**options, mem_per_cpu_gb=1).run()
        else:
            _Slurm(self._settings.slurm, **options).submit()


class _Step(PipelineStep):
    name = type = "papagan clean"

    def __init__(self, work: Callable[[int], None]) -> None:
        super().__init__()
        self._work = work

    def run(self, data: Any, rank: int = 0, world_size: int = 1) -> Any:
        self._work(rank)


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
