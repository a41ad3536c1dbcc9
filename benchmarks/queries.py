"""What the lake saves a query and a search, and what the other tables add to a build.

python -m benchmarks.queries [--hours 24] [--rows 644200]
"""

import argparse
import shutil
import sys
import tempfile
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

import cx_pipeline as cx
from benchmarks.archives import EVENTS, FIRST_HOUR, write_archive
from benchmarks.timing import measure, print_table
from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.hours import Hour, partition_folder
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.sql import run_sql
from cx_pipeline.settings.model import Settings
from cx_pipeline_tests.support.environment import COMMAND

RUNS = 3
ON_THE_LAKE = """
    SELECT applicationname, data__http__method, count(*), avg(data__http__duration_ms)
    FROM events WHERE data__http__status >= 500 GROUP BY ALL
"""
ON_RAW_JSON = """
    SELECT src_obj__event_labels ->> '$.applicationname', src_obj__user_data ->> '$.http.method', count(*),
        avg((src_obj__user_data ->> '$.http.durationMs')::DOUBLE)
    FROM read_parquet('{source}/*/*/*/*.parquet')
    WHERE (src_obj__user_data ->> '$.http.status')::BIGINT >= 500 GROUP BY ALL
"""
IN_RAW_JSON = "FROM read_parquet('{source}/*/*/*/*.parquet') WHERE {test}"
PART_OF_A_WORD = "qzxw"


def write_hours(source: Path, rows: int, count: int) -> list[Hour]:
    """Every hour gets the first one's files. Neither query reads the times, and generating a day would be slow."""
    hours = [Hour(FIRST_HOUR) + offset for offset in range(count)]
    (team,) = write_archive(source, "k8s", rows).iterdir()
    first, *others = (source / partition_folder(team.name.partition("=")[2], hour) for hour in hours)
    for folder in others:
        shutil.copytree(first, folder, copy_function=lambda old, new: Path(new).hardlink_to(old))
    return hours


def quickest(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=RUNS))


def ask_the_lake(settings: Settings) -> list[tuple[object, ...]]:
    with run_sql(Scope(settings), ON_THE_LAKE) as answer:
        return list(answer.rows())


def beside_duckdb(sql: str, *arguments: object) -> list[float]:
    script = [sys.executable, "-c", f"import duckdb; duckdb.sql({sql!r}).fetchall()"]
    return [quickest(partial(measure, words)) for words in (script, [COMMAND, *arguments])]


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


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
        on_raw_json = ON_RAW_JSON.format(source=source)
        config, ids = ("--config", settings_file), cx.scan(settings, "events").select("trace_id").drop_nulls()
        trace = ids.first().collect().item()
        exact, any_case = (
            IN_RAW_JSON.format(source=source, test=test)
            for test in (
                f"contains(src_obj__user_data, '{trace}')",
                " OR ".join(f"regexp_matches({column}, '{PART_OF_A_WORD}', 'i')" for column in COLUMNS.values()),
            )
        )
        index_share = size_of(lake / "search_index") / size_of(lake / "events")
        times = {
            "`find` of a trace id that each hour has": beside_duckdb(exact, "find", trace, *config),
            "`search` for a part of a word, in any case": beside_duckdb(
                any_case, "search", f"*{PART_OF_A_WORD}*", *config
            ),
            "`sql`, a filtered group-by": beside_duckdb(on_raw_json, "sql", ON_THE_LAKE, *config),
            "The query, without Python's start and imports": [
                quickest(lambda: duckdb.connect().sql(on_raw_json).fetchall()),
                quickest(lambda: ask_the_lake(settings)),
            ],
        }

    print_table(
        [f"Over {arguments.hours * arguments.rows:,} events", "DuckDB, raw JSON", "cx_pipeline", "Gain"],
        [(name, f"{raw:.2f} s", f"{ours:.2f} s", f"{raw / ours:.2f}x") for name, (raw, ours) in times.items()],
    )
    events = seconds.pop("events")
    steps = [("`events`", events), *((f"`{name}`", took) for name, took in seconds.items())]
    print_table(
        [f"Building an hour of {arguments.rows:,} events", "Seconds", "Of `events`"],
        [
            (name, f"{took:.2f}", f"{took / events:.0%}")
            for name, took in [*steps, ("All but `events`", seconds.total())]
        ],
    )
    print(f"\nThe index is {index_share:.1%} of the size of `events`.")


if __name__ == "__main__":
    main()
