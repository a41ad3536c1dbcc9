"""`[[child_tables]]`, and the settings that `init` finds."""

import json

import dagster as dg
import pytest

import cx_pipeline as cx
from cx_pipeline_tests.conftest import SHARED_DATA, needs_shared_data
from cx_pipeline_tests.flatten.test_unpacking import pairs
from cx_pipeline_tests.support.archives import HOUR, event
from cx_pipeline_tests.support.runs import materializations, run_range

CALLS = "[[child_tables]]\nname = 'calls'\neach = 'data.Records'\nkeep = ['data.account']\n"


def test_each_element_is_a_row_with_its_event_also_after_a_late_file(any_site, ask):
    any_site.configure(CALLS)
    first = {"account": "a", "Records": [{"eventName": "Get", "count": 1}, "text", 5, {}]}
    any_site.put("a", [event({"other": 1}), event(first, "trail", logid="x"), event({"Records": []})])
    any_site.build()
    any_site.put("b", [event({"Records": [{"eventName": "Put", "count": 1.5, "new": True}]}, "trail", logid="y")])
    any_site.build()
    names = "logid, position, labels__account, data__event_name, data__count, data__new, raw_data"
    assert [tuple(row.values()) for row in ask("sql", f"SELECT {names} FROM calls ORDER BY 1, 2")] == [
        ("x", 0, "a", "Get", 1, None, None),
        ("x", 1, "a", None, None, None, "text"),
        ("x", 2, "a", None, None, None, "5"),
        ("x", 3, "a", None, None, None, None),
        ("y", 0, None, "Put", 1.5, True, None),
    ]
    assert any_site.read("calls")["applicationname"].to_list() == ["trail"] * 5


def test_nested_arrays_keep_fields_of_each_level(site, ask):
    site.configure("[[child_tables]]\nname = 'cs'\neach = 'data.a[].b[].c'\nkeep = ['data.top', 'data.a[].r']")
    outer = [{"r": 1, "b": [{"c": [{"n": 1}]}, {}, {"c": [{"n": 2}]}]}, {"b": "x"}, {"r": 2, "b": [{"c": [{"n": 3}]}]}]
    site.put("a", [event({"top": "t", "a": outer})])
    site.build()
    rows = ask("sql", "SELECT position, data.n AS n, labels.r AS r, labels.top AS top FROM cs ORDER BY 1")
    assert [tuple(row.values()) for row in rows] == [(0, 1, 1, "t"), (1, 2, 1, "t"), (2, 3, 2, "t")]


def test_a_path_is_read_from_the_table_that_the_rows_come_from(site, ask, cli):
    site.configure(CALLS)
    site.put("a", [event({"eventName": "Del"}), event({"Records": [{"event_name": "other", "eventName": "Get"}]})])
    site.build()
    for query in (
        "WITH c AS (FROM calls WHERE logid IN (SELECT logid FROM events)) SELECT data.eventName AS n FROM (FROM c)",
        "SELECT c.data.eventName AS n FROM calls c JOIN events e USING (source_row) WHERE e.data.eventName IS NULL",
        "CREATE TABLE copied AS FROM calls; SELECT max(data.eventName) AS n FROM copied",
    ):
        assert ask("sql", query) == [{"n": "Get"}], query
    both = "SELECT data.eventName AS n FROM calls UNION ALL SELECT data.eventName FROM events ORDER BY n"
    assert ask("sql", both) == [{"n": "Del"}, {"n": "Get"}, {"n": None}]
    refused = cli("sql", "SELECT data.eventName FROM (FROM calls UNION ALL BY NAME FROM events)")
    assert "could be of calls or events" in refused.err


def test_an_array_in_overflow_is_found(site):
    site.configure(CALLS + "[fields]\nmax_columns = 0")
    site.put("a", [event({"Records": [{"n": 1}, {"n": 2}]})])
    site.build()
    assert len(site.read("calls")) == 2


def test_a_mistyped_array_is_named(site, cli):
    site.configure(CALLS.replace("Records", "Recods"))
    site.put("a", [event({"Records": [{"n": 1}]})])
    assert "The nearest is data.Records" in cli("run").err


def test_an_erasure_reaches_the_table(site, cli):
    site.configure(CALLS)
    site.put("a", [event({"Records": [{"user": user}]}, logid=str(n)) for n, user in enumerate(["ann", "bob"])])
    site.build()
    assert cli("erase", "--token", "ann", "--yes").code == 0
    assert site.read("calls")["data__user"].to_list() == ["bob"]


def test_it_is_an_asset_with_lineage_and_a_glue_table(site, cli):
    site.configure(CALLS)
    site.put("a", [event({"Records": [{"n": 1}]})])
    with dg.DagsterInstance.ephemeral() as instance:
        [built] = materializations(run_range(site, instance, HOUR, HOUR), "calls")
    origins = built.metadata["dagster/column_lineage"].value.deps_by_column["data__n"]
    assert ("events", "data__records") in [(one.asset_key.path[-1], one.column_name) for one in origins]
    ddl = cli("catalog", "ddl").out
    assert "`calls`" in ddl
    assert '"calls_named"' in ddl


@pytest.mark.parametrize(
    ("keys", "cause"),
    [("each = 'data'", "must name an array"), ("each = 'data.a'\nkeep = ['data.b[].c']", "keep names data.b")],
)
def test_a_mistake_is_refused(site, keys, cause):
    with pytest.raises(cx.CxError, match=cause):
        site.configure(f"[[child_tables]]\nname = 'x'\n{keys}")


@needs_shared_data
def test_init_and_run_alone_give_columns(site, cli, ask):
    files = sorted((SHARED_DATA / "real_events").glob("*.jsonl"))
    lines = {file.stem: file.read_text(encoding="utf-8").rstrip("\n").split("\n") for file in files}
    lines["fluent"] = [{"log": json.dumps({"user": "ann"})}] * 50
    lines["attributes"] = [{"attributes": pairs(route={"stringValue": "/a"})}] * 50
    lines["trail"] = [{"Records": [{"eventName": "DeleteBucket"}] * 3}] * 50
    site.put("a", [event(line, app) for app in lines for line in lines[app]])
    assert cli("init", site.source.url, "--force").code == 0
    assert cli("run", "--from", HOUR, "--to", HOUR).code == 0

    wanted = [
        (attributes(resource["resource"]).get("service.name"), attributes(record).get("userId"))
        for line in lines["otel_otlp_demo"]
        for resource in json.loads(line).get("resourceLogs", ())
        for scope in resource["scopeLogs"]
        for record in scope["logRecords"]
    ]
    names = "labels__resource__attributes__service_name, data__attributes__user_id"
    found = ask(
        "sql", f"SELECT {names} FROM log_records WHERE applicationname = 'otel_otlp_demo' ORDER BY source_row, position"
    )
    assert [tuple(row.values()) for row in found] == wanted != []
    assert ask("sql", "SELECT count(data__log__user) a, count(data__attributes__route) b FROM events") == [
        {"a": 50, "b": 50}
    ]
    assert ask("sql", "SELECT count(*) n FROM records WHERE data__event_name = 'DeleteBucket'") == [{"n": 150}]


def attributes(holder):
    return {pair["key"]: pair["value"].get("stringValue") for pair in holder.get("attributes", ())}


def test_privacy_rules_reach_the_table_once_also_when_added_later(site, monkeypatch):
    monkeypatch.setenv("CX_HASH_KEY", "a key")
    record = {
        "user": "ann",
        "password": "p",
        "note": "to ann@example.com",
        "log": json.dumps({"password": "p", "n": 1}),
    }
    site.put("a", [event({"user": "ann", "Records": [record]})])
    rules = "[privacy]\ndrop = ['data.**.password']\nhash = ['data.**.user']\nmask = ['email']\n"
    for settings in "", rules:
        site.configure(f"{CALLS}[fields.parse]\n'data.log' = 'json'\n{settings}")
        site.build()
    [row] = site.read("calls").to_dicts()
    assert row["data__user"] == site.read()["data__user"].item() != "ann"
    assert (row.get("data__password"), row.get("data__log__password"), row["data__log__n"]) == (None, None, 1)
    assert "ann@" not in row["data__note"]
