"""One large hour on one one-thread worker and on two, and the share of the work that stays serial.

python -m benchmarks.large_hour [--copies 47] [--teams 2]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import dagster as dg
import polars as pl

from benchmarks.archives import EVENTS, write_archive
from benchmarks.contenders import HOUR
from benchmarks.timing import print_table
from benchmarks.variations import files_of
from cx_pipeline.defs.requests import LARGE_HOUR_JOB
from cx_pipeline_tests.support.environment import COMMAND, isolate

_IN_PARTS = ("write_events", "write_tables")
# The command would split nothing for one worker.
_JOB = f"""
import sys, pathlib, cx_pipeline
from cx_pipeline.defs.executing import Executor
from cx_pipeline.hours import parse_hour
executor = Executor(cx_pipeline.load_settings(), pathlib.Path.cwd(), force=False)
[outcome] = executor.run_in_parts(parse_hour("{HOUR}"), int(sys.argv[1]))
sys.exit(outcome.errors or None)
"""


def write_copies(file: Path, count: int) -> None:
    """With ids of their own, since duplicates cost the commit more than a real hour does."""
    rows, metadata = pl.read_parquet(file), pl.col("src_obj__event_metadata")
    for copy in range(count):
        own = rows.with_columns(metadata.str.replace('"logid":"', f'"logid":"{copy}-', literal=True))
        own.write_parquet(file.with_name(f"{copy}-{file.name}"), compression="snappy")


def seconds_of(command: Sequence[object], cores: int, folder: Path) -> float:
    for made in ("lake", "history"):
        shutil.rmtree(folder / made, ignore_errors=True)
    os.sync()
    pinned = ["taskset", "--cpu-list", f"0-{cores - 1}", *map(str, command)]
    environment = os.environ | {"POLARS_MAX_THREADS": "1", "DAGSTER_HOME": str(folder)}
    started = time.perf_counter()
    subprocess.run(pinned, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def seconds_of_steps(home: Path) -> Counter[str]:
    """From the launch of each step's process to its end."""
    seconds: Counter[str] = Counter()
    signs = {dg.DagsterEventType.STEP_WORKER_STARTING: -1, dg.DagsterEventType.STEP_SUCCESS: 1}
    with dg.DagsterInstance.from_config(str(home)) as instance:
        [run] = instance.get_runs(dg.RunsFilter(job_name=LARGE_HOUR_JOB))
        for entry in instance.all_logs(run.run_id, set(signs)):
            seconds[entry.step_key.partition("[")[0]] += signs[entry.dagster_event_type] * entry.timestamp
    return seconds


def compare(folder: Path) -> Iterator[tuple[str, str]]:
    yield "One run that splits nothing", f"{seconds_of([COMMAND, 'run', '--jobs', 1], 1, folder):.1f}"
    one, two = (seconds_of([sys.executable, "-c", _JOB, workers], workers, folder) for workers in (1, 2))
    yield "In parts, on one worker", f"{one:.1f}"
    yield "In parts, on two workers", f"{two:.1f} ({one / two:.2f} times as fast)"
    steps = seconds_of_steps(folder)
    yield from ((f"`{step}`, summed over both", f"{seconds:.1f}") for step, seconds in steps.items())
    yield "Share of the steps that is not in parts", f"{1 - sum(map(steps.get, _IN_PARTS)) / steps.total():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=47, help=f"of {EVENTS:,} events, which are slow to generate")
    parser.add_argument("--teams", type=int, default=2, help="which share the files, to save disk")
    copies, teams = (arguments := parser.parse_args()).copies, arguments.teams
    isolate()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in files_of(write_archive(folder / "source", "k8s")):
            write_copies(file, copies - 1)
        [first] = (folder / "source").iterdir()
        for team in range(1, teams):
            shutil.copytree(first, first.with_name(f"team_id={team}"), copy_function=os.link)
        size = sum(file.stat().st_size for file in files_of(folder / "source"))
        (folder / "cx_pipeline.toml").write_text('source = "source"\nlake = "lake"')
        (folder / "dagster.yaml").write_text("telemetry: {enabled: false}")
        print_table([f"{teams * copies * EVENTS:,} events, {size / 1e9:.1f} GB", "Seconds"], compare(folder))


if __name__ == "__main__":
    main()
