"""A late file costs only its own rows, and the tables are still what a full build gives."""

import random
from itertools import count
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from cx_pipeline.derived import growing
from cx_pipeline.events.ledger import read_ledger
from cx_pipeline.hours import parse_hour
from cx_pipeline.lake import growth
from cx_pipeline.lake.growth import MOST_FILES, files_to_merge
from cx_pipeline.pipeline.build import build_periods
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, event, numbered

ADDING_UP = """
[[classifiers]]
name = "lines"
field = "data.message"
filter = "data.n % 5 > 0"
pattern = "took %{INT:ms:long}"
[[aggregates]]
name = "overall"
filter = "data.n > 3"
measures = { events = "count", total = "sum(data.n)", none = "sum(data.no)", worst = "max(severity)" }
[[aggregates]]
name = "times"
table = "lines"
group_by = ["applicationname"]
measures = { timed = "count(ms)", least = "min(ms)" }
"""
OTHERS = """
[[aggregates]]
name = "spread"
measures = { mean = "avg(data.n)", kinds = "count_distinct(data.k)" }
"""


def events(numbers):
    return [
        event(
            {"n": n, "k": [1, "a", None][n % 3], "message": f"took {n}" if n % 4 else "gave up", f"f{n % 7}": True},
            [None, "shop", "cart"][n % 3],
            logid=random.Random(n).randbytes(32).hex(),
            severity=["Info", "Error", "Critical", "Warning"][n // 2 % 4],
        )
        for n in numbers
    ]


@pytest.fixture(autouse=True)
def _merge_early(monkeypatch):
    monkeypatch.setattr(growth, "_MOST_TINY_FILES", 3)


def build_and_compare(site):
    """Builds, and then builds every table but `events` again by force."""
    results, tables = site.build(), [table for table in downstream_tables(site.settings) if not table.daily]
    grown = {table.name: site.read(table.name) for table in tables}
    for table, outcomes in build_periods(RunContext(site.settings), tables, [parse_hour(HOUR)], force=True):
        [full], result = outcomes.values(), results[table.name]
        assert_frame_equal(grown[table.name], site.read(table.name), check_row_order=False)
        assert (result.rows, result.counts) == (full.rows, full.counts)


@pytest.mark.parametrize(("seed", "policy"), [(1, "retain"), (2, "mirror")])
def test_any_history_gives_what_a_full_build_gives(site, monkeypatch, seed, policy):
    if seed == 1:
        monkeypatch.setattr(growing, "_MANY_BYTES", 0)
    site.configure(f'on_source_loss = "{policy}"\n{ADDING_UP}{OTHERS}')
    rng, names, keys = random.Random(seed), count(), []
    for team in "12":
        site.put("first", events(range(8)), team=team)
    site.build()
    for _ in range(3):
        for _ in range(3):
            step, rows = rng.random(), events(rng.choices(range(40), k=rng.randrange(5)))
            if step < 0.8 or not keys:
                keys.append(site.put(next(names), rows, team=rng.choice("112")))
            elif step < 0.9:
                site.put(Path(key := rng.choice(keys)).stem, rows, team=key[len("team_id=")])
            else:
                site.source.delete([keys.pop(rng.randrange(len(keys)))])
            site.flatten()
        build_and_compare(site)


def test_old_rows_are_not_read_even_after_merges(site):
    site.configure(ADDING_UP)
    site.put("first", events(range(3000)))
    site.build()
    firsts = [next(Path(site.lake.url_of(table)).glob("team_id=*/*/*/*")) for table in ("events", "lines")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(growth, "_TINY_FILE_BYTES", 12_000)
        for batch in range(3):
            for n in batch * 2, batch * 2 + 1:
                site.put(n, events([3001 + n]))
                site.flatten()
            contents = list(map(Path.read_bytes, firsts))
            for path in firsts:
                path.write_bytes(b"not to be read")
            results = site.build()
            list(map(Path.write_bytes, firsts, contents))
    assert max(results["events"].files, results["lines"].files) <= 5
    build_and_compare(site)


def test_old_ids_are_not_read_for_a_late_file(site):
    site.put("first", numbered(range(100)))
    site.flatten()
    path = next(Path(site.lake.url_of("events")).glob("team_id=*/*/*/*"))
    footer = pq.read_metadata(path)
    ids = footer.row_group(0).column(footer.schema.names.index("logid"))
    with path.open("r+b") as file:
        file.seek(ids.dictionary_page_offset or ids.data_page_offset)
        file.write(b"\xff" * ids.total_compressed_size)
    site.put("late", numbered([1000]))
    assert site.flatten().rows == 101


@pytest.mark.parametrize("table", ["events", "severity_by_application", "lines"])
def test_an_outside_edit_is_not_built_upon(site, table):
    site.configure(ADDING_UP)
    key = site.put("gone", events(range(9)))
    site.build()
    site.source.delete([key])
    site.flatten()
    DeltaTable(site.lake.url_of(table)).delete("applicationname = 'shop'")
    site.put("late", events([11]))
    build_and_compare(site)


def test_a_lost_file_of_totals_is_made_again(site):
    site.put("a", events(range(9)))
    site.build()
    next(Path(site.lake.url_of("field_usage")).glob("team_id=*/*/*/*")).unlink()
    site.put("late", events([11]))
    build_and_compare(site)


def test_a_merge_that_moves_values_is_no_gain(site):
    site.configure("[fields]\nmaps = ['data.m']")
    for n in range(3):
        site.put(n, [event({"m": {"a": n}})])
        site.build()
    site.configure()
    site.put("late", numbered([1]))
    build_and_compare(site)
    assert "overflow" not in site.read("field_usage")["column"]


@pytest.mark.parametrize("has_logid", [True, False])
def test_overlaps_are_counted_exactly_file_by_file(site, has_logid):
    rng, copies = random.Random(3), []
    for name in range(8):
        numbers = rng.choices(range(12), k=4)
        copies += [(name, n) for n in numbers]
        times = [f"{HOUR}:10:0{n % 3}.000" if n % 4 else None for n in range(12)]
        site.put(name, [event({"n": n}, logid=f"id-{n}" if has_logid else None, timestamp=times[n]) for n in numbers])
        if name:
            site.flatten()
            by_file = pl.DataFrame(copies, ["file", "n"], orient="row").group_by("file", "n").len()
            surplus = by_file.group_by("n").agg(pl.sum("len") - pl.max("len"))["len"].sum()
            assert read_ledger(RunContext(site.settings).events.snapshot, HOUR).overlaps.get("1", 0) == surplus


@pytest.mark.parametrize(("narrow_files", "late_bytes"), [(24, 100_000), (24, 1_000_000), (0, 5000), (0, 1_000_000)])
def test_merges_keep_files_few_and_write_little(monkeypatch, narrow_files, late_bytes):
    monkeypatch.setattr(growth, "_MOST_TINY_FILES", 8)
    sizes, written = {f"narrow {n}": 12 << 20 for n in range(narrow_files)}, 0
    for n in range(100):
        if keys := files_to_merge(sizes, added=1):
            sizes[f"merged {n}"] = sum(map(sizes.pop, keys))
            written += sizes[f"merged {n}"]
        sizes[f"late {n}"] = late_bytes
        assert len(sizes) <= (12 if late_bytes == 5000 else MOST_FILES)
    assert written <= 5 * 100 * late_bytes
