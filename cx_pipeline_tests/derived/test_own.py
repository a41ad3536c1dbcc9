"""`[[aggregates]]`, and the filters that they share with classifiers."""

import subprocess
import sys

import polars as pl
import pytest

from cx_pipeline.derived.computed import filtered
from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.errors import SettingsError
from cx_pipeline.hours import HourRange
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, event

OWN = "[[aggregates]]\nname = 'own'\n"


def own_rows(site):
    return site.read("own").drop("team_id", "dt", "hr")


def test_a_filter_reads_a_path_as_what_it_is_compared_with(site):
    site.configure("[fields]\nmaps = ['data.m']")
    payloads = [{"s": 200, "ok": True}, {"s": 503, "m": {"a b": 7}}, {"s": "timeout", "ok": False}, {"s": "data.s"}]
    site.put("a", [event(payload) for payload in payloads])
    site.flatten()
    events = TeamRows(stored := RunContext(site.settings).events.snapshot, stored.files(HourRange()))
    for condition, rows in {
        "data.s >= 500 OR data.s = 'timeout'": [1, 2],
        "500 < data.s": [1],
        "data.s IN (200, 404)": [0],
        "data.s IN ('200', 'timeout')": [0, 2],
        "data.s NOT BETWEEN 1 AND 300": [1],
        "data.s = 'data.s' -- it's text": [3],
        "upper(data.s) LIKE 'TIME%'": [2],
        'data.s > data.m["a b"]': [1],
        "data.ok = false": [2],
        "data.ok IS NULL": [1, 3],
        "labels.applicationName = 'shop' AND data__ok": [0],
        "data__new LIKE 'a%' OR data__new > 3 OR data.new = 1": [],
        "data__new IS NULL AND severity = 'Info'": [0, 1, 2, 3],
    }.items():
        found = filtered(events, condition, "a test").collect()
        assert (sorted(found["source_row"]), found.columns) == (rows, events.rows.collect_schema().names()), condition


def test_measures_read_every_kind_and_keep_their_types_as_the_data_changes(site):
    site.configure(
        OWN
        + """group_by = { status = "data.s" }
        [aggregates.measures]
        n = "count(*)"
        valued = "count(data.v)"
        total = "sum(data__v)"
        mean = "avg(data.v)"
        least = "min(data.v)"
        middle = "median(data.v)"
        bytes = "sum(payload_bytes)"
        app = "max(applicationname)"
        """
    )
    site.put("a", [event({})])
    site.build()
    before = own_rows(site)
    assert before.rows() == [(None, 1, 0, None, None, None, None, 2, "shop")]
    site.put("b", [event({"s": 200, "v": 1}), event({"s": 200, "v": 2})])
    site.build()
    site.put("c", [event({"s": 200.0, "v": 6.0}), event({"s": "200", "v": "9"}), event({"s": 0.5, "v": 0.5})])
    site.build()
    after = own_rows(site)
    assert after.schema == before.schema
    assert after.drop("bytes", "app").rows()[1:] == [("0.5", 1, 1, 0.5, 0.5, 0.5, 0.5), ("200", 4, 4, 18, 4.5, 1, 4)]


def test_an_aggregate_over_a_classifier(site):
    site.configure(
        "[[classifiers]]\nname = 'jobs'\nfield = 'raw_data'\npattern = '%{WORD:job} %{INT:took:long}'\n"
        + OWN
        + "table = 'jobs'\nfilter = 'took > 1'\ngroup_by = ['job', 'hr']\nmeasures = { took = 'sum(took)' }"
    )
    site.put("a", [event(line) for line in ("sync 1", "sync 2", "sync 30", "mail 4", "?", *[f"wide {2**62}"] * 2)])
    site.build()
    assert own_rows(site).equals(pl.DataFrame({"job": ["mail", "sync", "wide"], "took": [4, 32, None]}))


@pytest.mark.parametrize(
    ("toml", "complaint"),
    [
        ("measures = { a = 'summ(x)' }", "Did you mean 'sum'"),
        ("measures = { a = 'sum' }", "names nothing to measure"),
        ("measures = { a = 'quantile(x, 95)' }", "fraction from 0 to 1"),
        ("measures = { a = 'x / 2' }", "is not a measure"),
        ("measures = {}", "measures is empty"),
        ("measures = { dt = 'count' }", "two columns are named 'dt'"),
        ("measures = { a = 'avg(severity)' }", "cannot take the avg of severity"),
        ("group_by = ['http.status']", "is not a field path"),
        ("group_by = ['severty']", "Did you mean 'severity'"),
        ("group_by = ['overflow']", "holds no single value"),
        ("table = 'event'", "Did you mean 'events'"),
        ("filter = 'severty = 1'", "Did you mean 'severity'"),
        ("filter = \"severity > 'Eror'\"", "has no rank"),
        ("filter = \"timestamp > 'noon'\"", "cannot be used"),
        ("filter = \"regexp_matches(data.a, '(')\"", "cannot be used"),
        ("filter = 'payload_bytes'", "not true or false"),
        ("filter = 'count(*) > 1'", "cannot be used"),
        ("filter = 'random() < data.a'", "another answer each time"),
        ("filter = 'data.a IN (SELECT 1)'", "holds a query"),
        ("filter = \"severity = 'Info' Error\"", "cannot be used"),
    ],
)
def test_bad_settings_name_their_cause(site, toml, complaint):
    site.put("a", [event({})])

    def build():
        site.configure(OWN + toml)
        site.build()

    with pytest.raises(SettingsError, match=complaint):
        build()


def test_numbers_that_came_as_text_count_and_the_worst_severity_is_by_rank(site):
    site.configure(
        OWN + "filter = 'data.status >= 500'\nmeasures = { n = 'count', top = 'max(data.ms)', worst = 'max(severity)' }"
    )
    late = event({"status": "503", "ms": "12.5"}, severity="Error")
    site.put("a", [event({"status": 500, "ms": 10}), late, event({"status": "timeout"})])
    site.build()
    assert own_rows(site).rows() == [(2, 12.5, "Error")]


def test_a_check_names_the_fields_that_match_nothing_or_lose_values(site, cli):
    site.configure(
        "[fields]\nmaps = ['data.m']\n"
        "[[classifiers]]\nname = 'words'\nfield = 'data.mesage'\npattern = '%{WORD:word}'\n"
        + OWN
        + "filter = 'data__s > 0'\ngroup_by = ['data__m__k', 'data.m']\nmeasures = { ms = 'sum(data.ms)' }"
    )
    payloads = [{"message": "hi", "s": 1, "ms": 1, "m": {"k": 1}}, {"s": 1, "ms": "slow", "MS": 2}, {"s": "x"}]
    site.put("a", list(map(event, payloads)))
    said = " ".join(cli("run", "--jobs", "1").err.split())
    for words in (
        "data.mesage matches no field. The nearest is data.message.",
        "data__s leaves out 1 event",
        "Write the path data.m.k",
        "data.m holds an object",
        "data.ms is no number in 1 event",
        "data.ms leaves out data.MS",
    ):
        assert words in said


def test_a_build_with_no_filter_or_aggregate_of_its_own_does_without_duckdb(site):
    site.configure("[[classifiers]]\nname = 'words'\nfield = 'data.m'\npattern = '%{WORD:word}'")
    site.put("a", [event({"m": "hi"})])
    code = f"import sys, cx_pipeline as cx; cx.build_hour(cx.load_settings(), '{HOUR}'); exit('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
