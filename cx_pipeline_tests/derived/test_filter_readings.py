"""Which kind a filter reads a field as."""

import operator
import random
import re

import pytest

from cx_pipeline.derived.computed import filtered
from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.hours import HourRange
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import event

ID = 2**53 + 1


@pytest.fixture
def passing(site):
    payloads = [
        {"id": ID, "low": 9, "high": 10, "ok": True, "name": "a"},
        {"id": ID - 1, "low": 100, "high": 20, "ok": False, "name": "b"},
        {},
    ]
    site.put("a", list(map(event, payloads)))
    site.flatten()
    events = TeamRows(stored := RunContext(site.settings).events.snapshot, stored.files(HourRange()))
    return lambda condition: filtered(events, condition, "test").collect()["source_row"].sort().to_list()


def test_fields_are_read_by_what_stands_outside_brackets_and_calls(passing):
    expected = {
        "(data.low) < (data.high)": [0],
        "coalesce(data.low, 0) < coalesce(data.high, 0)": [0],
        "coalesce(data.absent, data.low) >= 100": [1],
        "abs(round(data.low)) > 10": [1],
        "15 BETWEEN 0 AND data.high": [1],
        "'b' BETWEEN 'a' AND data.name": [1],
        "coalesce(data.name, 'c') = 'c'": [2],
        "length(data.name) > 0": [0, 1],
        "data.ok": [0],
        "NOT data.ok": [1],
        "(data.low > 0 AND data.ok) OR data.name IS NULL": [0, 2],
        "NOT coalesce(data.ok, false)": [1, 2],
        f"data.id = '{ID}'": [0],
        f"data.id > {2**52}": [0, 1],
    }
    assert {condition: passing(condition) for condition in expected} == expected


def test_large_integers_compare_exactly(passing):
    for condition in (
        f"data.id = {ID}",
        f"{ID - 1} <> data.id",
        f"data.id IN (1, {ID}, 'x')",
        f"coalesce(data.id, 0) = {ID}",
        f"data.id - 1 = {ID - 1}",
        f"data.id BETWEEN {ID} AND {ID + 1}",
        f"data__id > {ID - 1}",
        "data.id % 2 = 1",
    ):
        assert passing(condition) == [0], condition


def test_no_event_fails_a_filter_and_severities_have_ranks(site):
    site.put(
        "a",
        [
            event({"s": 500, "t": "2026-03-01", "tags": ["a", "b"], 'q"\\': 1, "": 2}, severity="error"),
            event({"s": "timeout", "t": "never", "items": [{"n": 7}]}, severity="Critical"),
            event({"s": "0", "t": "("}, severity="Notice", labels={"threadid": "12"}),
        ],
    )
    site.flatten()
    events = TeamRows(stored := RunContext(site.settings).events.snapshot, stored.files(HourRange()))
    for condition, rows in {
        "CAST(data.s AS INT) >= 500": [0],
        "data.s = (500)": [0],
        "data.s::INT > 1 OR data.t = 'never'": [0, 1],
        "strptime(data.t, '%Y-%m-%d') IS NULL": [1, 2],
        "1000 // data.s = 2 AND ln(data.s) > 0": [0],
        "data.s // 300 = 1": [0],
        "regexp_matches('never', data.t)": [1],
        "json_extract(data.t, '$.a') IS NULL AND applicationname::INT IS NULL": [0, 1, 2],
        "data.t < timestamp - INTERVAL 1 DAY AND year(data.t) = 2026": [0],
        "data.s > payload_bytes": [0],
        "CASE data.s WHEN 500 THEN false WHEN 'timeout' THEN true END": [1],
        "if(data.s > 1, data.s, 0) = 500": [0],
        "list_contains(data.tags, 'b') AND len(data.tags) = 2 AND data.tags[1] = 'a'": [0],
        "len(list_filter(data.tags, lambda tag: tag > 'a')) = 1": [0],
        "data.items[1].n > 5": [1],
        r'data["q\"\\"] = 1 AND data[""] = 2': [0],
        "data.S = 500": [],
        "data__t > 5 OR threadid > 5": [2],
        "hr = '08' AND true": [0, 1, 2],
        "severity >= 'ERROR'": [0, 1],
        "severity BETWEEN 'warn' AND 5": [0],
        "severity IN ('critical', 'NOTICE')": [1, 2],
        "metadata.severity <> 'ERROR'": [1, 2],
    }.items():
        assert sorted(filtered(events, condition, "a test").collect()["source_row"]) == rows, condition


def test_comparisons_agree_with_python_wherever_values_are_stored(site):
    pool = [None, 0, 7, -3, 2.5, 1e-7, ID, ID - 1, 2**70, "7", "2.50", "10", str(ID), "007", "1e3", "x", "", True]
    chance = random.Random(1)
    pairs = [(chance.choice(pool), chance.choice(pool)) for _ in range(300)]
    site.configure("[fields]\nmaps = ['data.m']")
    site.put("a", [event({"a": a, "m": {"b": b}}) for a, b in pairs])
    site.flatten()
    events = TeamRows(stored := RunContext(site.settings).events.snapshot, stored.files(HourRange()))

    def number(value):
        if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value):
            return float(value) if "." in value else int(value)
        return value if type(value) in (int, float) else None

    def holds(test, a, b):
        if None in (a, b):
            return False
        if number(a) is None and number(b) is None:
            return test(*("true" if value is True else value for value in (a, b)))
        return test is operator.ne if None in (number(a), number(b)) else test(number(a), number(b))

    for sign, test in {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge}.items():
        cases = {f"data.a {sign} data.m.b": [holds(test, a, b) for a, b in pairs]}
        for limit in (2.5, ID):
            for side, path in enumerate(["data.a", "data.m.b"]):
                cases[f"{path} {sign} {limit}"] = [holds(test, number(pair[side]), limit) for pair in pairs]
        for condition, expected in cases.items():
            found = set(filtered(events, condition, "a test").collect()["source_row"])
            assert [pair for n, pair in enumerate(pairs) if (n in found) != expected[n]] == [], condition
