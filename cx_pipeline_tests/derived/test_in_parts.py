"""An hour that is too large to group in memory gives the same rows as one that fits."""

import random
import statistics

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cx_pipeline.derived import quantiles
from cx_pipeline.events.table import EVENTS_TABLE
from cx_pipeline.flatten import packing
from cx_pipeline.run_context import RunContext
from cx_pipeline.storage import spill
from cx_pipeline_tests.support.archives import event, numbered

MEASURES = """
[aggregates.measures]
events = "count"
users = "count_distinct(data.user)"
times = "count_distinct(data.ms)"
total = "sum(data.ms)"
mean = "avg(data.ms)"
middle = "median(data.ms)"
worst = "max(severity)"
"""


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(spill, "PART_BYTES", 1500)
    monkeypatch.setattr(spill, "_BUCKETS", 4)
    monkeypatch.setattr(packing, "_ROW_GROUP_ROWS", 70)


def test_parts_are_small_and_never_divide_a_key(small_parts):
    rows = pl.DataFrame({"n": range(1000)}).with_columns(key=pl.when(pl.col("n") >= 400).then(pl.col("n") % 200))
    parts = list(spill.in_parts(rows.iter_slices(50), ["key"]))
    assert_frame_equal(pl.concat(parts), rows, check_row_order=False)
    assert sum(part["key"].n_unique() for part in parts) == 201
    assert max(part["key"].count() for part in parts) < 100


@pytest.mark.parametrize("seed", range(12))
def test_a_large_quantile_is_exact(seed, monkeypatch):
    monkeypatch.setattr(quantiles, "_STEP", 4)
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 7, 60]) for _ in range(rng.randint(1, 9))]
    frames = [pl.DataFrame({"v": [rng.choice([1.0, n * seed + rng.random()]) for _ in range(n)]}) for n in sizes]
    rows = pl.concat(frame.lazy() for frame in frames)
    for fraction in 0, 0.01, 0.5, rng.random(), 0.95, 1:
        assert quantiles.large_quantile(rows, fraction) == pytest.approx(
            pl.concat(frames)["v"].quantile(fraction, "linear")
        )


@pytest.mark.parametrize("large_group_rows", [50, 1000])
def test_tables_are_the_same_in_parts(site, small_parts, monkeypatch, large_group_rows):
    monkeypatch.setattr("cx_pipeline.derived.measures.LARGE_GROUP_ROWS", large_group_rows)
    site.configure(
        f"[fields]\nmaps = ['data.m']\n[[aggregates]]\nname = 'overall'{MEASURES}"
        f"[[aggregates]]\nname = 'grouped'\ngroup_by = ['data.g']{MEASURES}"
    )
    words = [a + b for a in "ghijkl" for b in "mnopq"]
    payloads = [
        {"g": n % 3, "user": f"u{n % 100}", "ms": n * n % 83, "message": f"{words[n % 30]} {n}", "m": {f"k{n % 50}": 1}}
        for n in range(300)
    ]
    severities = ["Warning"] * 299 + ["Critical"]
    site.put("a", [event(payload, severity=severity) for payload, severity in zip(payloads, severities, strict=True)])
    site.build()

    def measures(some):
        times = [payload["ms"] for payload in some]
        users, worst = {payload["user"] for payload in some}, "Critical" if payloads[-1] in some else "Warning"
        return (
            len(some),
            len(users),
            len(set(times)),
            sum(times),
            sum(times) / len(some),
            statistics.median(times),
            worst,
        )

    assert site.read("overall").drop("team_id", "dt", "hr").rows() == [measures(payloads)]
    grouped = site.read("grouped").drop("team_id", "dt", "hr").sort("data__g")
    assert grouped.rows() == [(str(g), *measures(payloads[g::3])) for g in range(3)]
    patterns = site.read("error_patterns").filter(severity="Warning").sort("template")
    assert patterns.select("events", "example").rows() == [(10 - (n == 29), f"{words[n]} {n}") for n in range(30)]
    assert site.read("field_usage").filter(column="overflow")["events"].to_list() == [6] * 50


def test_a_merge_and_repeated_ids_are_found_in_parts(site, small_parts):
    rows = numbered(range(300))
    old = site.put("a", rows[:200], age=600)
    site.flatten()
    site.source.delete([old])
    site.put("merged", rows[100:] + rows[250:])
    result = site.flatten()
    assert sorted(site.numbers()) == sorted([*range(300), *range(250, 300)])
    check = next(check for check in EVENTS_TABLE.checks if check.name == "repeated_logid")
    assert check.evaluate(RunContext(site.settings), result).figures["repeated"] == 50


def test_large_events_among_many_small_ones_get_small_row_groups():
    small, large = [(100_000, 10 << 20)] * 200, [(1000, 30 << 20)] * 5
    assert packing.rows_per_group(small) == 32_768
    assert 1000 < packing.rows_per_group(small + large) < 2500
