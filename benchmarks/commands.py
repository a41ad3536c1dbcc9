"""Every command on a lake of one hour, and on one of a year of hours and 2,000 columns."""

import tempfile
from pathlib import Path

import cx_pipeline as cx
from benchmarks.aging import age_lake
from benchmarks.archives import write_archive
from benchmarks.timing import measure, print_table
from benchmarks.variations import files_of
from cx_pipeline.hours import Hour, parse_hour, partition_folder
from cx_pipeline.lake.table import Table
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, event, parquet_bytes
from cx_pipeline_tests.support.environment import COMMAND, isolate

_ONE_HOUR = ["--from", HOUR, "--to", HOUR]
_ONE_DAY = ["--from", HOUR[:10], "--to", HOUR[:10]]
_GROUP_BY = "SELECT applicationname, count(*) FROM events WHERE severity = 'Error' GROUP BY 1"
_COMMANDS = {
    "`--help`": ["--help"],
    "`init`": ["init", "source", "--lake", "lake", "--config", "other.toml", "--force"],
    "`status`, a day": ["status", *_ONE_DAY],
    "`status`, everything": ["status"],
    "`run`, nothing to do": ["run"],
    "`sql`, a day": ["sql", _GROUP_BY, *_ONE_DAY],
    "`sql` on an aggregate, everything": [
        "sql",
        "SELECT severity, sum(events) FROM severity_by_application GROUP BY 1",
    ],
    "`find`, a day": ["find", "Critical", "--limit", "1000", *_ONE_DAY],
    "`search`, a day": ["search", "severity:critical AND time*", "--limit", "1000", *_ONE_DAY],
    "`erase --dry-run`, a day": ["erase", "--token", "Critical", "--dry-run", *_ONE_DAY],
    "`fields`, a day": ["fields", *_ONE_DAY],
    "`report`, a day": ["report", *_ONE_DAY],
    "`crawl`": ["crawl"],
    "`run --force`, an hour": ["run", "--force", *_ONE_HOUR],
}


def link(original: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.hardlink_to(original)


def make_site(folder: Path, hours: int, extra_columns: int) -> Path:
    """Each hour has the same 1,000 events."""
    [file] = files_of(write_archive(folder / "source", "k8s", 1000))
    (folder / "cx_pipeline.toml").write_text('source = "source"\nlake = "lake"')
    settings, built = cx.load_settings(folder / "cx_pipeline.toml"), parse_hour(HOUR)
    wide = file.with_name("wide.parquet")
    # Claims the columns, which stay when the file is written again without them.
    for fields in range(extra_columns), ():
        wide.write_bytes(parquet_bytes([event({f"field_{n}": n}, f"app-{n % 20}") for n in fields]))
        cx.build_hour(settings, built)
    others: list[Hour] = [built + -age for age in range(1, hours)]
    for hour in others:
        link(file, folder / "source" / partition_folder("23333", hour) / file.name)

    def copy(table: Table, original: str, key: str) -> None:
        link(Path(table.store.url_of(original)), Path(table.store.url_of(key)))

    if others:
        age_lake(RunContext(settings), built, copy)
    return folder


def main() -> None:
    isolate()
    with tempfile.TemporaryDirectory() as name:
        sites = make_site(Path(name, "tiny"), 1, 0), make_site(Path(name, "large"), 8760, 2000)
        print_table(
            ["Whole process, seconds", "One hour", "A year, 2,000 columns"],
            (
                [label, *(f"{measure([COMMAND, *words], cwd=site).seconds:.2f}" for site in sites)]
                for label, words in _COMMANDS.items()
            ),
        )


if __name__ == "__main__":
    main()
