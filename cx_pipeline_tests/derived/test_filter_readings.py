"""Which kind a filter reads a field as, where the field's direct neighbours do not tell."""

import pytest

from cx_pipeline.errors import SettingsError
from cx_pipeline.fields.filters import filtered
from cx_pipeline.hours import HourRange
from cx_pipeline.lake.read import select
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
    events = select(RunContext(site.settings).events, HourRange())
    return lambda condition: (
        filtered(events.rows, events.resolver, condition, "test").collect()["source_row"].sort().to_list()
    )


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


@pytest.mark.parametrize("condition", [f"data.id = {ID}", f"{ID} <> data.id", f"data.id IN (1, {ID})"])
def test_an_id_that_a_double_cannot_hold_must_be_quoted(passing, condition):
    with pytest.raises(SettingsError, match="in quotes"):
        passing(condition)
