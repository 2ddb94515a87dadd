"""What the benchmarks share: where inputs are, how a run is timed, how a table is printed."""

import compileall
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import cbir_dist

CORES = 2
CBIR = [sys.executable, "-m", "cbir_dist"]

# As pip has for the peers. A checkout may have no bytecode, and may not be allowed to write it.
compileall.compile_dir(Path(cbir_dist.__file__).parent, quiet=2)


def data_folder():
    if not (folder := os.environ.get("CBIR_TEST_DATA")):
        sys.exit("Set CBIR_TEST_DATA to the folder that holds corel10k, corel1k and camera.")
    return Path(folder).resolve()


def work_folder():
    """Generated inputs stay here between runs. docs/internals/timings.md gives their size."""
    folder = Path(os.environ.get("CBIR_BENCHMARK_DIR", Path(tempfile.gettempdir(), "cbir-bench")))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fresh(name):
    """A path in the work folder with nothing at it."""
    shutil.rmtree(path := work_folder() / name, ignore_errors=True)
    return path


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    memory = psutil.virtual_memory().total / 2**30
    name = names[0] if names else platform.machine()
    return f"{name}, {os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}"


class Sample(NamedTuple):
    """Repeated measurements of one thing."""

    values: list[float]

    @property
    def median(self):
        return statistics.median(self.values)

    def map(self, function):
        return Sample([function(value) for value in self.values])

    def __str__(self):
        if len(self.values) == 1:
            return number(self.median)
        return f"{number(self.median)} ({number(min(self.values))}–{number(max(self.values))})"


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


_misses = []


def target(value, *, at_least=None, at_most=None):
    """A table's cell for a figure that has a target. `exit_on_misses` fails if it is missed."""
    bound = f"at most {number(at_most)}" if at_least is None else f"at least {number(at_least)}"
    if value <= at_most if at_least is None else value >= at_least:
        return f"{number(value)} ({bound})"
    _misses.append(value)
    return f"{number(value)} (MISSED: {bound})"


def exit_on_misses():
    """The last call of a benchmark."""
    if _misses:
        sys.exit(f"Targets missed: {len(_misses)}.")


def seconds(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def side_by_side(rounds, **contenders):
    """Each contender returns one measurement. They take turns, so that drift hits all alike."""
    values = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(Sample, map(list, zip(*values, strict=True))), strict=True))


def run(*command, environment=None):
    """A whole process. Returns its stdout."""
    process = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=os.environ | (environment or {}),
    )
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr[-2000:]}")
    return process.stdout


class Costs(NamedTuple):
    seconds: float
    #: Of the command and its workers.
    cpu_seconds: float
    #: Peak resident MB: of the command, of any one worker, and of all together.
    client: float
    worker: float
    total: float
    first_line: bytes

    @property
    def report(self):
        """What a command with `--json` printed first."""
        return json.loads(self.first_line or "{}")


def watched(name, *arguments):
    """Run a command of ours on `CORES` workers."""
    workers = () if name == "info" else ("--workers", CORES)
    command = list(map(str, [*CBIR, name, *arguments, *workers]))
    start, cpu, peaks = time.perf_counter(), {}, (0, 0, 0)
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        client = psutil.Popen(command, stdout=output, stderr=errors)
        while not (ended := os.wait4(client.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                processes = client, *client.children(recursive=True)
                cpu |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
                sizes = [process.memory_info().rss / 1e6 for process in processes]
                peaks = tuple(map(max, peaks, (sizes[0], max(sizes[1:], default=0), sum(sizes))))
            time.sleep(0.02 if time.perf_counter() - start < 3 else 0.2)
        took, (_, status, used) = time.perf_counter() - start, ended
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read().decode()[-2000:]}")
        # The system's count is exact, but leaves out any worker that the command did not wait for.
        cpu_seconds = max(used.ru_utime + used.ru_stime, sum(cpu.values()))
        return Costs(took, cpu_seconds, *peaks, output.readline())


@contextmanager
def table(title, *headings):
    """Yields a function that prints a row of a Markdown table."""

    def row(*cells):
        texts = [number(cell) if isinstance(cell, int | float) else str(cell) for cell in cells]
        print("|", " | ".join(texts), "|", flush=True)

    print(f"\n### {title}\n")
    row(*headings)
    print("|" + "---|" * len(headings))
    yield row
