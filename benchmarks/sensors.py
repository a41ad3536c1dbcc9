"""A quiet tick of each sensor on S3, over a month and over a year of hours and ten teams."""

import sys
import time
from collections.abc import Iterator

import dagster as dg
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import main as serve_moto

import cx_pipeline as cx
from benchmarks.aging import age_lake
from benchmarks.timing import print_table
from cx_pipeline.defs import build_definitions
from cx_pipeline.hours import Hour, partition_folder
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import numbered, parquet_bytes
from cx_pipeline_tests.support.environment import isolate
from cx_pipeline_tests.support.proxy import s3_proxy
from cx_pipeline_tests.support.runs import tick
from cx_pipeline_tests.support.servers import moto_server

_TEAMS = 10
_TICKS_TO_SETTLE = 2
_BUSY_HOURS, _BUSY_FILES = 48, 2000
_DAYS = (30, 365)
_ARCHIVES = {f"days-{days}": f"{days} days" for days in _DAYS} | {"busy": f"{_BUSY_FILES:,} files an hour"}


def serve_archives() -> None:
    """Fills moto from the inside, since 90,000 uploads would take a quarter of an hour."""
    backend, content, running = s3_backends[DEFAULT_ACCOUNT_ID]["aws"], parquet_bytes(numbered([1])), Hour.running()
    backend.create_bucket("lakes", "us-east-1")
    for days in _DAYS:
        backend.create_bucket(f"days-{days}", "us-east-1")
        for age in range(days * 24):
            for team in range(_TEAMS):
                backend.put_object(f"days-{days}", f"{partition_folder(str(team), running + -age)}/a.parquet", content)
    backend.create_bucket("busy", "us-east-1")
    for age in range(_BUSY_HOURS):
        for n in range(_BUSY_FILES):
            backend.put_object("busy", f"{partition_folder(str(n % _TEAMS), running + -age)}/{n}.parquet", content)
    serve_moto()


def ticks() -> Iterator[list[object]]:
    with (
        moto_server("benchmarks.sensors", seconds=300) as url,
        s3_proxy(url) as proxy,
        dg.DagsterInstance.ephemeral() as instance,
    ):
        isolate(proxy.url)
        for bucket, label in _ARCHIVES.items():
            settings, built = (
                cx.load_settings(source=f"s3://{bucket}", lake=f"s3://lakes/{bucket}"),
                Hour.running() + -2,
            )
            cx.build_hour(settings, built)
            age_lake(RunContext(settings), built, copy=lambda *_: None)  # a tick reads no data file
            definitions = build_definitions(settings)
            for name in "new_partitions", "late_files", "changed_days":
                cursor = None
                for _ in range(_TICKS_TO_SETTLE):
                    cursor = tick(definitions, name, instance, cursor).cursor
                proxy.requests.clear()
                started, cpu = time.perf_counter(), time.process_time()
                assert not tick(definitions, name, instance, cursor).run_requests
                times = time.perf_counter() - started, time.process_time() - cpu
                yield [f"`{name}`", label, *(f"{seconds:.2f}" for seconds in times), len(proxy.requests)]


if __name__ == "__main__":
    if sys.argv[1:]:
        serve_archives()
    else:
        print_table(["A quiet tick, ten teams", "Archive", "Seconds", "Of which our CPU", "S3 requests"], ticks())
