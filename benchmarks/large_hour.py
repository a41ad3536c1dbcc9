"""One large hour on one one-thread worker and on two, and the share of the work that stays serial.

python -m benchmarks.large_hour [--copies 36]
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import dagster as dg

from benchmarks.archives import EVENTS, write_archive
from benchmarks.timing import print_table
from benchmarks.variations import files_of
from cx_pipeline.defs.requests import LARGE_HOUR_JOB
from cx_pipeline_tests.support.environment import COMMAND, isolate

_IN_PARTS = ("write_events", "write_tables")


def seconds_with(workers: int, folder: Path) -> float:
    """Each worker has one core."""
    shutil.rmtree(folder / "lake", ignore_errors=True)
    command = ["taskset", "--cpu-list", f"0-{workers - 1}", COMMAND, "run", "--jobs", str(workers)]
    environment = os.environ | {"POLARS_MAX_THREADS": "1", "DAGSTER_HOME": str(folder)}
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=36, help=f"of {EVENTS:,} events, which are slow to generate")
    copies = parser.parse_args().copies
    isolate()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in files_of(write_archive(folder / "source", "k8s")):
            for copy in range(1, copies):
                file.with_name(f"{copy}-{file.name}").hardlink_to(file)
        (folder / "cx_pipeline.toml").write_text('source = "source"\nlake = "lake"')
        (folder / "dagster.yaml").write_text("telemetry: {enabled: false}")
        two, steps = seconds_with(2, folder), seconds_of_steps(folder)
        one = seconds_with(1, folder)
    print_table(
        [f"{copies * EVENTS:,} events", "Seconds"],
        [
            ("One worker, which splits nothing", f"{one:.1f}"),
            ("Two workers", f"{two:.1f} ({one / two:.2f} times as fast)"),
            *((f"`{step}`, on all workers", f"{seconds:.1f}") for step, seconds in steps.items()),
            ("Share of the steps that is not in parts", f"{1 - sum(map(steps.get, _IN_PARTS)) / steps.total():.1%}"),
        ],
    )


if __name__ == "__main__":
    main()
