"""Runs each phase of a workload in a new process, and checks each answer against plain Python's."""

import marshal
import os
import platform
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import psutil

from benchmarks.tools import TOOLS, Tool
from benchmarks.workloads import Phase

Metrics = dict[str, float]
Samples = dict[tuple[str, str], list[Metrics | str]]  # by tool and phase: the metrics, "failed" or "wrong"

PROBE_PATH = Path(__file__).with_name("probe.py")
EXCLUDED_VARIABLE_PREFIXES = (
    "CASH_",
    "DASK_",
    "HAMILTON_",
    "IPYTHON",
    "JOBLIB_",
    "JPY_",
    "JUPYTER_",
    "MARIMO_",
    "MPLBACKEND",
    "PYTHONUNBUFFERED",
    "NBDAG_",
    "XDG_",
)
NO_TELEMETRY = {"CASH_ANALYTICS": "false", "HAMILTON_TELEMETRY_ENABLED": "false"}
TIMEOUT_SECONDS = 300


def describe_machine() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    hardware = f"{platform.system()} on {os.cpu_count()} {platform.machine()} cores with {memory_gib:.0f} GiB"
    return f"{hardware}; Python {platform.python_version()}, pandas {version('pandas')}."


def build_environment(home_directory: Path) -> dict[str, str]:
    """Return an environment in which each tool has its default settings and stores in `home_directory`."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(EXCLUDED_VARIABLE_PREFIXES)
    }
    directories = dict.fromkeys(("HOME", "TMPDIR"), str(home_directory))
    # Matplotlib would otherwise rebuild its font cache in each new home directory.
    font_cache = {"MPLCONFIGDIR": f"{gettempdir()}/nbdag-benchmark-matplotlib-{os.getuid()}"}
    return (
        environment | NO_TELEMETRY | directories | font_cache | {"CASH_CACHE_DIR": f"{home_directory}/cache"}
    )


def measure_tools(phases: Sequence[Phase], tools: Sequence[str], repeat: int, time_budget: float) -> Samples:
    """Run the tools round-robin `repeat` times, skipping a tool once it has used `time_budget` seconds."""
    samples: Samples = defaultdict(list)
    elapsed_nanoseconds: Counter[str] = Counter()
    expected_answers: dict[str, str] = {}
    for pass_index in range(repeat):
        # The first pass starts with plain Python, which provides the expected answers.
        pass_tools = tools if pass_index else list(dict.fromkeys(["plain", *tools]))
        for tool in pass_tools:
            if pass_index and elapsed_nanoseconds[tool] > time_budget * 1e9:
                continue
            start = time.monotonic_ns()
            with TemporaryDirectory(prefix="nbdag-benchmark-") as directory:
                for phase in phases:
                    answer, metrics = _run_phase(TOOLS[tool], phase, Path(directory))
                    is_correct = expected_answers.setdefault(phase.name, answer) == answer
                    if metrics:
                        samples[tool, phase.name].append(metrics if is_correct else "wrong")
                    else:
                        samples[tool, phase.name].append("failed")
                        print(f"{tool} failed: {answer}", file=sys.stderr)
            elapsed_nanoseconds[tool] += time.monotonic_ns() - start
    return samples


def _run_phase(tool: Tool, phase: Phase, directory: Path) -> tuple[str, Metrics]:
    """Return the answers and the metrics, or on failure the last line of stderr and no metrics."""
    home_directory, job_path, report_path, log_path = (
        directory / name for name in ("home", "job", "report", "log")
    )
    home_directory.mkdir(exist_ok=True)
    job_path.write_bytes(marshal.dumps(tool.build_job(phase)))
    report_path.unlink(missing_ok=True)
    with log_path.open("w") as log_file:
        command = [sys.executable, str(PROBE_PATH), str(job_path), str(report_path)]
        process = subprocess.Popen(
            command,
            cwd=home_directory,
            env=build_environment(home_directory),
            stdout=subprocess.DEVNULL,
            stderr=log_file,
            start_new_session=True,
        )
    try:
        process.wait(TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"timed out after {TIMEOUT_SECONDS} s", {}
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode or not report_path.exists():
        return log_path.read_text(errors="replace").strip().rpartition("\n")[2], {}
    answers, metrics = marshal.loads(report_path.read_bytes())
    blocks_by_inode = {stat.st_ino: stat.st_blocks for stat in map(Path.lstat, home_directory.rglob("*"))}
    return answers, metrics | {"disk": 512 * sum(blocks_by_inode.values())}
