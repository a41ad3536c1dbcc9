"""The docs' commands, programs and settings, run as they are written."""

import gzip
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import cx_pipeline as cx
from cx_pipeline.demo.archive import write_sample
from cx_pipeline.hours import parse_hour
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.settings.model import Settings
from cx_pipeline.storage import open_store
from cx_pipeline_tests.support.archives import event

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
SETTINGS = Path("cx_pipeline.toml")
ACCESS_LINE = '10.1.9.7 - - [28/Mar/2026:08:00:01 +0000] "GET /cart HTTP/1.1" 200 512 "-" "curl/8.9.1" "-"\n'


def blocks(language, page):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def each_block(language, starting=""):
    cases = [
        pytest.param(page, text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(language, page), 1)
        if text.startswith(starting)
    ]
    assert cases
    return pytest.mark.parametrize(("page", "text"), cases)


def shell(script, folder="."):
    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(folder).absolute()), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    return done.stdout


def run_line(cli, line):
    """In this process, which is far quicker, unless the line needs a shell."""
    words = shlex.split(line, comments=True)
    if words[0] != "cx-pipeline" or {"|", "<", ">", ">>", "&&"} & set(words):
        return shell(line)
    outcome = cli(*words[1:])
    assert outcome.code == 0, f"{line}\n{outcome.err}"
    assert outcome.out, f"{line} printed nothing\n{outcome.err}"
    return outcome.out


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder in which the demo ran, and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    return folder, shell("cx-pipeline demo", folder)


@pytest.fixture
def in_demo(demo, monkeypatch):
    monkeypatch.chdir(demo[0])


@pytest.fixture
def bucket_named(s3):
    def create(name):
        s3.create_bucket(Bucket=name)
        return open_store(f"s3://{name}")

    return create


@pytest.fixture
def exports_world(page, demo, bucket_named):
    """The page's export over the demo's lake, two files of messages, and a program that prints records."""
    bucket_named("extracts")
    SETTINGS.write_text(f"lake = '{demo[0]}/.cx_demo/lake'\n{blocks('toml', page)[0]}")
    headers = {"Type": "checkout", "Timestamp": 1774684800 * 10**9}
    order = {"orderId": "A-1", "customer": {"region": "eu"}, "items": [{"sku": "SKU-1", "count": 2}]}
    message = json.dumps(headers | {"Payload": json.dumps(order), "Fields": {"severity": "Info"}})
    Path("monday.jsonl").write_text(message)
    Path("tuesday.jsonl.gz").write_bytes(gzip.compress(message.encode()))
    Path("producer").write_text(f"#!/bin/sh\necho '{json.dumps(headers | order | {'metadata': headers})}'\n")
    Path("producer").chmod(0o755)
    yield
    assert "orders" in [table.name for table in downstream_tables(cx.load_settings())]
    assert not list(open_store("s3://extracts").files("orders_state/rejects"))


@pytest.fixture
def crawler_world(demo, bucket_named):
    SETTINGS.write_text(f"source = '{demo[0]}/.cx_demo/archive'")
    for store in open_store(str(Path("drop").absolute())), bucket_named("acme-drop").child("in"):
        store.write("orders/dt=2026-03-28/part-0.csv", b"id,total\n1,9.5\n2,12\n")
    Path("app.log").write_text("ERROR OPS-17\nINFO OPS-18\n")


@pytest.fixture
def athena_world(page, bucket_named):
    write_sample(bucket_named("my-logs"), parse_hour("2026-03-02T08"))
    bucket_named("my-lake")
    SETTINGS.write_text(f"source = 's3://my-logs'\nlake = 's3://my-lake/cx'\n{blocks('toml', page)[0]}")


WORLDS = {"exports.md": "exports_world", "crawler.md": "crawler_world", "athena.md": "athena_world"}
"""The pages whose commands need more than the demo."""


@pytest.mark.usefixtures("in_demo")
def test_the_demo_prints_the_severities_of_all_its_events(demo):
    words = demo[1].split()
    assert words[:7] == ["applicationname", "Debug", "Verbose", "Info", "Warning", "Error", "Critical"]
    total = sum(int(word) for word in words if word.isdigit())
    assert total == cx.scan(cx.load_settings(), "events").collect().height > 20_000


@each_block("sh", starting="cx-pipeline")
def test_commands_succeed(page, text, cli, request):
    request.getfixturevalue(WORLDS.get(page.name, "in_demo"))
    for line in text.replace("\\\n", "").splitlines():
        if shlex.split(line, comments=True):
            run_line(cli, line)


@pytest.mark.usefixtures("in_demo")
def test_the_sql_for_dataprime_queries_runs(ask):
    queries = re.findall(
        r"\| `(SELECT .*)` \|$", (PROJECT / "docs/queries.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert len(queries) > 10
    assert [query for query in queries if not ask("sql", f"FROM ({query}) LIMIT 1")] == []


def test_the_grok_page_shows_what_its_commands_print(cli):
    Path("access.log.gz").write_bytes(gzip.compress(ACCESS_LINE.encode()))
    (text,) = blocks("console", PROJECT / "docs/grok.md")
    for example in text.replace("\\\n", "").split("$ cx-pipeline ")[1:]:
        arguments, _, shown = example.partition("\n")
        assert cli(*shlex.split(arguments)).out.strip() == shown.strip()


@each_block("python")
@pytest.mark.usefixtures("in_demo")
def test_programs_run(page, text):
    exec(compile(text, page.name, "exec"), {"__name__": "example"})


def test_the_pandas_and_duckdb_recipes_keep_large_integers_and_every_column(site):
    site.put("a", [event({"id": 2**53 + 1}), event({})])
    site.flatten()
    site.put("a", [event({"http": {"duration_ms": 1}})], hour="2026-03-28T09")
    site.flatten("2026-03-28T09")
    for library in ("pandas", "duckdb"):
        (text,) = (text for text in blocks("python", PROJECT / "docs/tables.md") if f"import {library}" in text)
        exec(text.replace(".cx_demo/lake", site.lake.url), names := {})
        rows = (pl.from_pandas(names["events"]) if library == "pandas" else names["events"].pl()).sort("hr")
        assert rows["data__id"].drop_nulls().to_list() == [2**53 + 1]
        assert rows.select("team_id", "hr", "data__http__duration_ms").row(-1) == ("1", "09", 1)


@each_block("toml")
def test_settings_examples_load(page, text):
    SETTINGS.write_text(text, encoding="utf-8")
    assert "severity_by_application" in [table.name for table in downstream_tables(cx.load_settings())]


def test_every_top_level_setting_is_documented():
    page = (PROJECT / "docs/settings.md").read_text(encoding="utf-8")
    assert [key for key in Settings.__struct_fields__ if not re.search(rf"[`\[]{key}[`\].]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
