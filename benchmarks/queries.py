"""What the lake saves a query, and what the aggregates add to a build.

python -m benchmarks.queries [--hours 24] [--rows 644200]
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cx_pipeline as cx
from benchmarks.archives import EVENTS, FIRST_HOUR, write_archive
from benchmarks.timing import measure, print_table
from cx_pipeline.hours import Hour, partition_folder

RUNS = 3
ON_THE_LAKE = """
    SELECT applicationname, data__http__method, count(*), avg(data__http__duration_ms)
    FROM events WHERE data__http__status >= 500 GROUP BY ALL
"""
# One parse of each payload serves its three fields, which is DuckDB's quickest way.
ON_RAW_JSON = """
    SELECT src_obj__event_labels ->> 'applicationname', http[2], count(*), avg(http[3]::DOUBLE)
    FROM (
        SELECT src_obj__event_labels,
            json_extract_string(src_obj__user_data, ['$.http.status', '$.http.method', '$.http.durationMs']) AS http
        FROM read_parquet('{source}/*/*/*/*.parquet')
    ) WHERE http[1]::BIGINT >= 500 GROUP BY ALL
"""


def write_hours(source: Path, rows: int, count: int) -> list[Hour]:
    """Every hour gets the first one's files. Neither query reads the times, and generating a day would be slow."""
    hours = [Hour(FIRST_HOUR) + offset for offset in range(count)]
    (team,) = write_archive(source, "k8s", rows).iterdir()
    first, *others = (source / partition_folder(team.name.partition("=")[2], hour) for hour in hours)
    for folder in others:
        shutil.copytree(first, folder, copy_function=lambda old, new: Path(new).hardlink_to(old))
    return hours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=24)
    parser.add_argument("--rows", type=int, default=EVENTS, help="events in each hour")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, lake = Path(folder, "source"), Path(folder, "lake")
        settings_file = Path(folder, "cx_pipeline.toml")
        settings_file.write_text(f"source = '{source}'\nlake = '{lake}'\n")
        settings = cx.load_settings(settings_file)
        seconds: Counter[str] = Counter()
        for hour in write_hours(source, arguments.rows, arguments.hours):
            for table, result in cx.build_hour(settings, hour).items():
                seconds[table] += result.seconds / arguments.hours
        commands = (
            [Path(sys.executable).with_name("cx-pipeline"), "sql", ON_THE_LAKE, "--config", settings_file],
            [sys.executable, "-c", f"import duckdb; duckdb.sql({ON_RAW_JSON.format(source=source)!r}).fetchall()"],
        )
        ours, theirs = (min(measure(command) for _ in range(RUNS)) for command in commands)

    print_table(
        [f"Filtered group-by over {arguments.hours * arguments.rows:,} events", "Seconds", "Peak MB", "Speed"],
        [
            (name, f"{run.seconds:.2f}", f"{run.peak_mb:.0f}", f"{theirs.seconds / run.seconds:.1f}x")
            for name, run in (("DuckDB on the raw JSON", theirs), ("`cx-pipeline sql`", ours))
        ],
    )
    events = seconds.pop("events")
    steps = [("`events`", events), *((f"`{name}`", took) for name, took in seconds.items())]
    print_table(
        [f"Building an hour of {arguments.rows:,} events", "Seconds", "Of `events`"],
        [(name, f"{took:.2f}", f"{took / events:.0%}") for name, took in [*steps, ("All aggregates", seconds.total())]],
    )


if __name__ == "__main__":
    main()
