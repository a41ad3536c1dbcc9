"""Settings and new columns reach the hours that were built before them, and no others."""

import json
import random
import re
from datetime import UTC, datetime

import dagster as dg
import polars as pl
import pytest
from deltalake import DeltaTable

from cx_pipeline.defs import build_definitions
from cx_pipeline.defs.requests import LANE_TAG, RANGE_END_TAG, RANGE_START_TAG
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.query.status import read_status
from cx_pipeline_tests.support.archives import event
from cx_pipeline_tests.support.runs import tick
from cx_pipeline_tests.support.values import columns_of, comparable, leaves, stored_values, stray_files

HOURS = [f"2026-03-28T{n:02}" for n in range(6)]


def put(site, number, *payloads, app="shop"):
    hour = HOURS[number]
    name = f"{len(list(site.source.files())):03}"
    return site.put(
        name, [event(one, app, hour=hour, logid=f"{name}-{n}") for n, one in enumerate(payloads)], hour=hour
    )


def outside(site, table="events"):
    return pl.read_delta(site.lake.url_of(table), storage_options=site.lake.engine_options() or None)


def stale(site):
    return [
        HOURS.index(str(row.period)) for row in read_status(site.settings, HourRange()).hours if row.state != "built"
    ]


def settle(site):
    for _ in range(5):
        if not (behind := stale(site)):
            return
        for number in behind:
            site.build(HOURS[number])
    raise AssertionError(f"still stale: {behind}")


def kinds(site):
    return {name: kind for name, (_, kind) in columns_of(site).items()}


@pytest.mark.slow
def test_a_fraction_widens_history_in_one_commit_even_where_the_source_has_expired(any_site):
    site = any_site
    expiring = put(site, 0, {"retry_count": 1}, {"retry_count": 2**53 + 1})
    put(site, 1, {"other": "x"})
    put(site, 2, {"retry_count": 2})
    settle(site)
    site.source.delete([expiring])
    settle(site)
    put(site, 3, {"retry_count": 0.5})
    site.build(HOURS[3])
    whole = [0.5, 1, 2, 2**53]
    assert (stale(site), outside(site)["data__retry_count"].dtype) == ([0, 2, 3], pl.Int64)
    assert sorted(site.read()["data__retry_count"].drop_nulls()) == whole
    site.build(HOURS[0])
    assert outside(site)["data__retry_count"].dtype == pl.Int64
    site.build(HOURS[2])
    assert sorted(outside(site)["data__retry_count"].drop_nulls()) == whole
    assert outside(site)["data__retry_count__long"].drop_nulls().to_list() == [2**53 + 1]
    settle(site)
    assert set(site.read("field_usage")["kind"]) == {"double", "long", "string"}


def test_a_gained_column_takes_its_earlier_values_from_overflow(site, cli):
    site.configure("[fields]\nmax_columns = 8")
    put(site, 0, {"a": 1, "b": 1}, {"a": 1, "b": 1, "amount": 5}, {"a": 1, "b": 1, "amount": "7"})
    put(site, 1, {"a": 1, "b": 1, "unrelated": 1, "by": {"10.0.0.1": 1}})
    settle(site)
    put(site, 2, {"amount": 5}, app="other")
    site.build(HOURS[2])
    assert (stale(site), site.read()["data__amount"].sum(), outside(site)["data__amount"].sum()) == ([0], 17, 5)
    [row, *_] = map(json.loads, cli("status", "--format", "json").out.splitlines())
    assert (row["bytes_to_read"], row["bytes_to_rewrite"] > 0) == (0, True)
    assert cli("run").code == 0
    assert (stale(site), outside(site)["data__amount"].sum(), stray_files(site)) == ([], 17, [])
    assert site.read("field_usage").filter(path="data.amount")["events"].sum() == 3


@pytest.mark.parametrize(
    ("before", "after", "touched", "expected"),
    [
        ("", 'maps = ["data.h"]', [1], {"data__n": "double", "data__s": "string"}),
        ('maps = ["data.h"]', "", [1], {"data__n": "double", "data__s": "string", "data__h__x": "boolean"}),
        ("", "promote = ['data.by[\"10.0.0.1\"]']", [2], {"data__by__10_0_0_1": "double"}),
        ('maps = ["data.h"]', 'maps = ["data.h"]\npromote = ["data.h.x"]', [1], {"data__h__x": "boolean"}),
        ("", 'types = { "data.s" = "long" }', [0], {"data__s": "long"}),
        ("", 'types = { "data.n" = "string" }', [0, 1, 2], {"data__n": "string"}),
        ("", "max_columns = 2", [1], {"data__n": "double", "data__s": "string"}),
        ("max_columns = 8", "max_columns = 100", [1], {"data__h__x": "boolean"}),
    ],
)
def test_changed_field_settings_rewrite_the_hours_that_they_touch(site, before, after, touched, expected):
    site.configure(f"[fields]\n{before}")
    payloads = [{"n": 1, "s": "12"}, {"n": 2, "h": {"x": True}}, {"n": 3.5, "by": {"10.0.0.1": 4}}]
    keys = [put(site, number, payload) for number, payload in enumerate(payloads)]
    settle(site)
    site.source.delete(keys)
    settle(site)
    site.configure(f"[fields]\n{after}")
    assert stale(site) == touched
    settle(site)
    assert (
        kinds(site) == expected
        if "data__s" in expected and "data__n" in expected
        else expected.items() <= kinds(site).items()
    )
    assert all(outside(site)[name].count() for name in expected)
    assert stored_values(site) == [dict(leaves("data", payload)) for payload in payloads]


def test_a_retyped_table_keeps_its_rows_until_all_new_ones_exist(site):
    def classify(kind):
        site.configure(f'[[classifiers]]\nname = "parsed"\nfield = "data.m"\npattern = "took %{{INT:ms{kind}}}"')

    classify("")
    for number in range(3):
        put(site, number, {"m": f"took {number}"})
    settle(site)
    classify(":long")
    for number in range(3):
        assert sorted(outside(site, "parsed")["ms"]) == ["0", "1", "2"]
        site.build(HOURS[number])
    assert (sorted(outside(site, "parsed")["ms"]), stale(site)) == ([0, 1, 2], [])


def test_hours_before_start_do_not_block_a_change_of_type(site):
    site.put("a", [event({"count": 1})], hour="2026-03-01T00")
    site.build("2026-03-01T00")
    site.configure("start = 2026-03-28")
    put(site, 0, {"count": 0.5})
    site.build(HOURS[0])
    assert sorted(outside(site)["data__count"]) == [0.5, 1]


def test_the_sensor_rewrites_ranges_in_the_history_lane_and_leaves_staged_hours_alone(site):
    for number in range(5):
        put(site, number, {"count": number})
    settle(site)
    site.configure('hours_per_run = 3\n[fields]\ntypes = { "data.count" = "double" }')
    site.build(HOURS[4])
    with dg.DagsterInstance.ephemeral() as instance:
        requests = tick(build_definitions(site.settings), "late_files", instance).run_requests
    keys = [parse_hour(hour).partition_key for hour in HOURS]
    ranges = [(one.tags.get(RANGE_START_TAG), one.tags.get(RANGE_END_TAG), one.partition_key) for one in requests]
    assert ranges == [(keys[1], keys[3], None), (None, None, keys[0])]
    assert {one.tags[LANE_TAG] for one in requests} == {"history"}


def test_each_file_has_bounds_that_readers_prune_by(site):
    site.put("a", [event({"n": 1}, "a", timestamp="2026-03-28T08:10:00.123456"), event({}, "b", severity="Error")])
    site.flatten()
    [file] = pl.DataFrame(DeltaTable(site.lake.url_of("events")).get_add_actions(flatten=True)).to_dicts()
    assert [(file[f"min.{name}"], file[f"max.{name}"]) for name in ("applicationname", "severity")] == [
        ("a", "b"),
        ("Error", "Info"),
    ]
    events, exact = pl.scan_delta(site.lake.url_of("events")), datetime(2026, 3, 28, 8, 10, 0, 123456, UTC)
    for condition in pl.col("timestamp") >= exact, pl.col("data__n") > 0, pl.col("data__n").is_null():
        assert events.filter(condition).collect().height == 1


def reads_as(value, kind):
    """The rule, in plain Python."""
    if isinstance(value, str) and kind != "string":
        if kind == "boolean":
            return {"true": True, "false": False}.get(value)
        value = json.loads(value) if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", value) else None
    if value is None or isinstance(value, list):
        return None
    if kind == "string":
        return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
    if isinstance(value, bool) != (kind == "boolean"):
        return None
    return float(value) if kind == "double" else value


POOLS = [
    [0, 7, -3],
    [2.5, 4.0, -0.125],
    ["200", "12.5", "007", " 5", "1e3", "-", "true"],
    [True, False],
    [2**53 + 1, 3],
    [["x"], None],
]


@pytest.mark.parametrize("seed", range(5))
def test_a_plain_reader_gets_whole_answers_whatever_the_order_of_kinds(site, cli, seed):
    rng, payloads, keys = random.Random(seed), [], ["ms", "item_count", "status", "flag", "note"]
    site.configure(f"[fields]\nmax_columns = {rng.choice([12, 2000])}")
    for number in rng.choices(range(6), k=8):
        pools = {
            key: [one for pool in rng.sample(POOLS, rng.choice([1, 1, 2])) for one in pool]
            for key in rng.sample(keys, 3)
        }
        some = [{key: rng.choice(pool) for key, pool in pools.items()} for _ in range(6)]
        payloads.append((put(site, number, *some, app=rng.choice("abc")), some))
        site.flatten(HOURS[number])
    events = [payload for _, some in sorted(payloads) for payload in some]
    ours = site.read()
    assert cli("run", "--jobs", 1).code == cli("status").code == 0
    assert comparable(stored_values(site)) == comparable([dict(leaves("data", payload)) for payload in events])
    theirs = outside(site).sort("source_file", "source_row")
    for name, kind in kinds(site).items():
        if (key := name.removeprefix("data__")) in keys and not kind.startswith("list"):
            expected = [reads_as(payload.get(key), kind) for payload in events]
            assert theirs[name].to_list() == expected
            assert name not in ours.columns or ours[name].to_list() == expected
