"""One hour through Python, the command and a Dagster run; reruns and late files; many hours; and S3."""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import boto3

import cx_pipeline as cx
from benchmarks.archives import EVENTS, write_archive
from benchmarks.contenders import HOUR
from benchmarks.timing import measure, print_table
from benchmarks.variations import files_of
from cx_pipeline_tests.support.environment import COMMAND, isolate
from cx_pipeline_tests.support.proxy import s3_proxy
from cx_pipeline_tests.support.servers import moto_server

_RUNS = 3
_DELAY = 0.03
_CALL = "import cx_pipeline as cx; cx.{}(cx.load_settings(), " + repr(HOUR) + ")"
_DAGSTER = [COMMAND.with_name("dagster"), "job", "execute", "-m", "cx_pipeline.definitions", "-j", "build_hour"]
_INTERFACES = {
    "`flatten_hour`: `events` alone": [sys.executable, "-c", _CALL.format("flatten_hour")],
    "`build_hour`: every table": [sys.executable, "-c", _CALL.format("build_hour")],
    "`cx-pipeline run`: every table and check": [COMMAND, "run"],
    "`dagster job execute`: the hourly tables and checks": [
        *_DAGSTER,
        "--tags",
        '{"dagster/partition": "2026-03-28-08:00"}',
    ],
}


def fresh_run(
    command: list[object], source: object, lakes: Callable[[Path], object] = lambda folder: folder / "lake"
) -> float:
    """The median seconds of the command into an empty lake."""
    times = []
    for _ in range(_RUNS):
        with tempfile.TemporaryDirectory() as name:
            Path(name, "cx_pipeline.toml").write_text(f"source = '{source}'\nlake = '{lakes(Path(name))}'")
            times.append(measure(command, cwd=name).seconds)
    return statistics.median(times)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def warm(large: Path, late: Path, folder: Path) -> Iterator[list[str]]:
    source = shutil.copytree(large, folder / "growing")
    settings = cx.load_settings(source=source, lake=folder / "lake")
    cx.flatten_hour(settings, HOUR)
    full = min(seconds_of(lambda: cx.flatten_hour(settings, HOUR, force=True)) for _ in range(_RUNS))
    unchanged = statistics.median(seconds_of(lambda: cx.flatten_hour(settings, HOUR)) for _ in range(_RUNS))
    lates = []
    for n in range(_RUNS):
        shutil.copy(files_of(late)[0], files_of(source)[0].with_name(f"late-{n}.parquet"))
        lates.append(seconds_of(lambda: cx.flatten_hour(settings, HOUR)))
    for label, seconds in (
        ("The full build", full),
        ("Unchanged", unchanged),
        ("A late file of 1,000 events", statistics.median(lates)),
    ):
        yield [label, f"{seconds:.3f}", f"{seconds / full:.0%}"]


def on_s3(large: Path) -> Iterator[list[str]]:
    flatten, _, run, _ = _INTERFACES.values()
    with moto_server() as url, s3_proxy(url) as proxy:
        isolate(proxy.url)
        s3 = boto3.client("s3")
        s3.create_bucket(Bucket="bench")
        for file in files_of(large):
            s3.put_object(Bucket="bench", Key=f"source/{file.relative_to(large)}", Body=file.read_bytes())

        def row(label: str, command: list[object], delay: float, *places: object) -> list[str]:
            proxy.delay = delay
            proxy.requests.clear()
            return [label, f"{fresh_run(command, *places):.2f}", f"{len(proxy.requests) // _RUNS}"]

        def lake_on_s3(folder: Path) -> str:
            return f"s3://bench/{folder.name}"

        yield row("`flatten_hour`, on disk", flatten, 0, large)
        yield row("Source on S3, no delay", flatten, 0, "s3://bench/source")
        yield row("Source on S3, 30 ms a request", flatten, _DELAY, "s3://bench/source")
        yield row("Source and lake on S3, 30 ms a request", flatten, _DELAY, "s3://bench/source", lake_on_s3)
        yield row("`cx-pipeline run`, on disk", run, 0, large)
        yield row("`cx-pipeline run`, source and lake on S3, 30 ms", run, _DELAY, "s3://bench/source", lake_on_s3)


def main() -> None:
    isolate()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = (write_archive(folder / str(rows), "k8s", rows) for rows in (1000, EVENTS))
        print_table(
            ["Whole process, seconds", "1,000 events", f"{EVENTS:,} events"],
            (
                [label, *(f"{fresh_run(command, source):.2f}" for source in (small, large))]
                for label, command in _INTERFACES.items()
            ),
        )
        print_table(["`flatten_hour`, warm", "Seconds", "Share"], warm(large, small, folder))
        day = write_archive(folder / "day", "k8s", 1000, hours=24)
        print_table(
            ["`cx-pipeline run`, 24 hours of 1,000 events", "Seconds"],
            ([f"`--jobs {jobs}`", f"{fresh_run([COMMAND, 'run', '--jobs', jobs], day):.1f}"] for jobs in (1, 2)),
        )
        print_table([f"{EVENTS:,} events, into an empty lake", "Seconds", "S3 requests"], on_s3(large))


if __name__ == "__main__":
    main()
