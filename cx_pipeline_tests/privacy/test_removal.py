"""Values are planted in every form, and must then be in no file of the lake or its exports."""

import base64
import gzip
import io
import json
import signal
import subprocess
import sys
import time

import dagster as dg
import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import cx_pipeline as cx
from cx_pipeline.defs import build_definitions
from cx_pipeline.hours import Hour
from cx_pipeline.run_context import RunContext
from cx_pipeline.storage import open_store
from cx_pipeline_tests.events.test_recovery import KILLED_BUILD
from cx_pipeline_tests.support.archives import event, numbered
from cx_pipeline_tests.support.runs import materializations, run_range

KEY = "planted-key"
HOUR, OLD = Hour.running() + -3, Hour.running() + -24 * 40
MASKED = ["ann.planted@example.com", "4111111111111111", "AKIAPLANTED000000000", "203.0.113.77", "TICKET-4242"]
GONE = [*MASKED, KEY, "planted_drop", "planted_hash", "planted_health", "planted_erased", "planted_expired"]
RULES = """
[privacy]
drop = ["data.**.password", "labels.password", "metadata.*.password"]
hash = ["data.**.user"]
mask = ["email", "card", "secret", "ip", { name = "ticket", pattern = "TICKET-[0-9]+" }]
drop_events = ["data.path = '/healthz'"]
"""


def tables(site):
    return f"""
[[classifiers]]
name = "lines"
field = "data.message"
pattern = "saw %{{NOTSPACE:seen}}"
[[aggregates]]
name = "by_message"
group_by = ["data.message", "data.user"]
[exports.out]
destination = "{site.root}/out"
json_objects = ["Payload"]
parquet_schema = "message m {{ required binary message (STRING); optional binary user (STRING); }}"
s3_path_dimensions = [{{ name = "app", source = "Type" }}]
"""


def in_every_form(value, hour=HOUR):
    inner = {"a": [{"b": value}], value: 1}
    payloads = [
        {"message": f"saw {value}", "list": [value], "inner": inner, "text": json.dumps({"x": json.dumps(inner)})},
        {"message": 1, "mapped": {"a": value}, "number": int(value) if value.isdigit() else 0},
        f"plain {value}",
        json.dumps({"cut": value, "rest": 1})[:-3],
    ]
    return [
        *(event(payload, hour=hour, severity="Error", logid=f"{n}") for n, payload in enumerate(payloads)),
        event({"message": "m"}, value, hour=hour, labels={"own": value, "category": value}, logid=None, own=value),
    ]


def planted():
    members = {"password": "planted_drop", "user": "planted_hash"}
    forms = {**members, "message": "m", "in": [{"deep": members}], "text": json.dumps({"x": json.dumps(members)})}
    return [
        *(row for value in (*MASKED, "planted_erased") for row in in_every_form(value)),
        event(forms, hour=HOUR, labels={"password": "planted_drop"}, own={"password": "planted_drop"}),
        event({"password": ["planted_drop"], "user": {"name": "planted_hash"}, "mapped": members}, hour=HOUR),
        event(json.dumps(forms)[:-4], hour=HOUR),
        event({"path": "/healthz", "message": "saw planted_health"}, hour=HOUR, severity="Error"),
    ]


def decoded(key, content):
    if key.endswith(".gz"):
        return gzip.decompress(content).decode()
    if not key.endswith(".parquet"):
        return content.decode()
    file = pq.ParquetFile(io.BytesIO(content))
    usage = base64.b64decode((file.metadata.metadata or {}).get(b"cx.usage", b""))
    return f"{file.read().to_pylist()} {file.metadata.to_dict()} {usage and pl.read_ipc_stream(usage).rows()}"


def found_in(site, values=GONE):
    """Each of the values that is anywhere but in the source, with one file that holds it."""
    root = open_store(site.root)
    keys = [file.key for file in root.files() if not file.key.startswith(("source/", "cx_pipeline.toml"))]
    texts = {key: f"{key} {decoded(key, root.read(key))}".lower() for key in keys}
    return {value: key for value in values for key, text in texts.items() if value.lower() in text}


@pytest.mark.slow
def test_what_is_removed_stays_gone(any_site, cli, monkeypatch):
    site, fields = any_site, "keep_replaced = '1h'\n[fields]\nmaps = ['data.mapped']\n"
    monkeypatch.setenv("CX_HASH_KEY", KEY)
    keys = [site.put(n, planted()[n::2], hour=HOUR) for n in (0, 1)]
    site.put("old", in_every_form("planted_expired", OLD), hour=OLD)
    site.configure(f"{fields}{tables(site)}\n[[aggregates]]\nname = 'left'\ngroup_by = ['data.message']")
    site.build(OLD)
    site.build(HOUR)
    assert set(GONE) - found_in(site).keys() == {KEY}

    site.configure(f"retention = '30d'\n{fields}{tables(site)}{RULES}")
    run = cli("run")
    assert (run.code, "The table left is no longer" in run.err, "touched by mask card: 5." in run.err) == (
        0,
        True,
        True,
    )
    assert list(found_in(site)) == ["planted_erased"]
    assert cli("erase", "--token", "planted_erased", "--yes").code == 0
    assert (found_in(site), len(site.read())) == ({}, 28)

    site.build(HOUR, force=True)
    assert (found_in(site), len(site.read())) == ({}, 28)
    time.sleep(1 if site.root.startswith("s3:") else 0)  # the merged file must not be older
    site.put("merged", planted()[::-1], hour=HOUR)
    site.source.delete(keys)
    for hour in HOUR, OLD:
        assert run_range(site, None, hour, hour + 1).success
    assert (found_in(site), len(site.read())) == ({}, 28)
    table = DeltaTable(site.lake.url_of("events"), storage_options=site.lake.engine_options())
    assert sorted(table.file_uris()) == [
        site.lake.url_of(f"events/{key}") for key in sorted(RunContext(site.settings).events.snapshot.log.files)
    ]


def people(site):
    for team in "12":
        rows = [event({"user": name, "n": n}, hour=HOUR, logid=None) for n, name in enumerate([f"an{team}", "bob"])]
        site.put("a", rows, hour=HOUR, team=team)
    site.configure("keep_replaced = '1h'\n[[aggregates]]\nname = 'users'\ngroup_by = ['data.user']")
    site.build(HOUR)


def test_erase_shows_and_asks_and_rewrites_only_what_it_must(site, cli, monkeypatch):
    people(site)
    site.put("a", numbered([5]), hour=HOUR + 1)
    erase, files = ("erase", "--where", "data.user = 'an1'"), set(RunContext(site.settings).events.snapshot.log.files)
    shown = cli(*erase, "--dry-run", "--format", "csv")
    assert shown.out.splitlines()[1:] == [f"{HOUR},1,shop,1"]
    assert all(words in shown.err for words in (f"{HOUR + 1} is missing", "the archive itself", "1 event would be"))
    assert "The nearest is data.user" in cli("erase", "--where", "data.usr = 'an1'").err
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    assert (cli(*erase).code, len(site.read())) == (1, 4)
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert (cli(*erase).code, len(site.read()), site.read("daily_summary")["events"].sum()) == (0, 3, 3)
    assert [key[:9] for key in files & RunContext(site.settings).events.snapshot.log.files.keys()] == ["team_id=2"]
    assert cli("status", "--to", HOUR).code == 0


def test_an_erasure_outlives_other_rules_and_the_table_itself(site, cli, monkeypatch):
    monkeypatch.setenv("CX_HASH_KEY", KEY)
    people(site)
    site.configure("[privacy]\nhash = ['data.user']")
    site.build(HOUR)
    assert "Erased 1 event" in cli("erase", "--token", "an1", "--yes").err
    site.configure()
    site.lake.delete([file.key for file in site.lake.files("events")])
    site.build(HOUR)
    assert sorted(site.read()["data__user"]) == ["an2", "bob", "bob"]


@pytest.mark.parametrize(
    "stage",
    [
        "cx_pipeline.events.write:EventsWriter rewrite after 1",
        "cx_pipeline.lake.transaction:Transaction commit after 1",
        "cx_pipeline.lake.log forget_history after 2",
    ],
)
def test_a_killed_erasure_is_finished_by_a_rerun(site, cli, monkeypatch, stage):
    people(site)
    words = ["cx-pipeline", "erase", "--token", "an1", "--yes"]
    monkeypatch.setenv("BUILD", f"from cx_pipeline.cli.app import main; sys.argv = {words}; main()")
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, *stage.split()]).returncode == -signal.SIGKILL
    assert cli("status").code == 1
    assert cli(*words[1:]).code == 0
    assert (found_in(site, ["an1"]), len(site.read()), cli("status").code) == ({}, 3, 0)


def test_tables_expire_by_their_own_retention_and_are_not_built_again(site, cli):
    hours = [Hour.running() + -24 * days for days in (50, 20, 5)]
    for n, hour in enumerate(hours):
        site.put("a", numbered([n], hour=hour), hour=hour)
    own = "[[aggregates]]\nname = 'short'\nretention = '2d'\n[[aggregates]]\nname = 'long'\nretention = '99d'\n"
    site.configure(own.replace("2d", "99d") + "measures = { n = 'count' }")
    for hour in hours:
        site.build(hour)
    site.configure(f"retention = '10d'\ncounts_retention = '30d'\n{own}measures = {{ n = 'avg(data.n)' }}")
    assert build_definitions(site.settings).resolve_job_def("remove_expired").execute_in_process().success
    assert cli("run", "--force").code == 0
    names = ["events", "field_usage", "severity_by_application", "daily_summary", "short"]
    assert [site.read(name)["dt"].n_unique() for name in names] == [1, 1, 2, 2, 0]
    assert site.read("long").sort("dt")["n"].to_list() == [1.0, 1.0, 2.0]
    status = cli("status", "--format", "json")
    assert (status.code, [json.loads(line)["state"] for line in status.out.splitlines()]) == (
        0,
        ["expired", "expired", "built"],
    )


def test_secrets_are_masked_for_display_with_no_settings(site, cli, tmp_path):
    message = "card 4111 1111 1111 1111 declined, password=hunter"
    site.configure("[[classifiers]]\nname = 'c'\nfield = 'data.message'\npattern = 'password=%{WORD:password}'")
    site.put(
        "a",
        [event({"message": message, "password=hunter": n}, hour=HOUR, severity="Error") for n in (1, "x")],
        hour=HOUR,
    )
    with dg.DagsterInstance.ephemeral() as instance:
        result = run_range(site, instance, HOUR, HOUR + 1)
    cli("report")
    previews = [
        one.metadata["preview"].value for name in ("c", "error_patterns") for one in materializations(result, name)[:1]
    ]
    checks = [check.description for check in result.get_asset_check_evaluations()]
    for text in (*previews, *checks, (tmp_path / "report.html").read_text(), str(site.read("error_patterns").rows())):
        assert "=hunter" not in text and "| hunter" not in text and "1111 1111" not in text  # noqa: PT018
    assert cx.scan(site.settings, "events").collect()["data__message"][0] == message


def test_crawl_prints_the_rules_for_what_it_finds(site, cli):
    site.put("a", [event({"user": {"email": "ann@example.com"}, "m": "paid 4111111111111111", "password": "x"})])
    settings = json.loads(cli("crawl", "--format", "json").out)["settings"]
    assert all(line in settings for line in ("card finds something in data.m.", '# hash = ["data.user.email"]'))
    site.configure(settings)
    assert site.settings.privacy.mask == ("secret", "email", "card")
