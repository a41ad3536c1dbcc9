"""Queries through Trino, the engine of Athena. Glue and S3 are moto's."""

import gzip

import pytest

from cx_pipeline.catalog.glue import GlueDatabase
from cx_pipeline.catalog.registrar import Registrar
from cx_pipeline.catalog.tables import raw_table, with_projection
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.section import S3Connection
from cx_pipeline.storage import open_store
from cx_pipeline_tests.catalog.sites import NEXT_HOUR, order, shop_site
from cx_pipeline_tests.derived.test_maintained_sql import SPELLINGS
from cx_pipeline_tests.support.archives import HOUR, event
from cx_pipeline_tests.support.servers import moto_server
from cx_pipeline_tests.support.trino import trino

pytestmark = pytest.mark.athena

GUIDE_QUERY = """
SELECT
  json_extract_scalar(src_obj__event_metadata, '$.severity') severity,
  json_extract_scalar(src_obj__event_labels, '$.{key}') app_name,
  json_extract_scalar(src_obj__user_data, '$.my_obj.my_message_field') message_field
FROM hive.logs.raw ORDER BY message_field
"""


@pytest.fixture(scope="module")
def patched_moto_url():
    with moto_server("cx_pipeline_tests.support.moto_for_trino") as url:
        yield url


@pytest.fixture
def aws(patched_moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", patched_moto_url)
    return patched_moto_url


@pytest.fixture(scope="module")
def query(patched_moto_url, tmp_path_factory):
    with trino(tmp_path_factory.mktemp("trino"), patched_moto_url) as run:
        yield run


def test_the_archive_the_lake_and_an_export_are_queried(query, bucket, cli):
    site = shop_site(bucket, "logs")
    assert cli("run", "--from", HOUR, "--to", NEXT_HOUR).code == 0

    rows = [["Info", "shop", "m1"], ["Error", "shop", "m2"], ["Info", "shop", "m3"], ["Info", "shop", "m4"]]
    assert query(GUIDE_QUERY.format(key="applicationname")) == rows
    # As the guide spells it, which is not how its own sample does.
    assert query(GUIDE_QUERY.format(key="applicationName")) == [[level, None, text] for level, _, text in rows]
    assert query("SELECT count(*) FROM hive.logs.raw WHERE team_id = '1' AND hr = '08'") == [[2]]
    by_hour = "SELECT hr, count(*), sum(data__n) FROM delta.logs.events GROUP BY 1 ORDER BY 1"
    assert query(by_hour) == [["08", 3, 6], ["09", 1, 4]]
    by_severity = "SELECT severity, sum(events) FROM delta.logs.severity_by_application GROUP BY 1 ORDER BY 1"
    assert query(by_severity) == [["Error", 1], ["Info", 3]]
    exported = "SELECT n, country, small, my_obj.my_message_field FROM hive.logs.orders WHERE n > 2 ORDER BY n"
    assert query(exported) == [[3, "fr", 200, "m3"], [4, "it", 200, "m4"]]

    site.put("late", [order(5, "es"), event({"brand_new": True}, "cart")], team="3")
    assert cli("run", "--from", HOUR, "--to", HOUR).code == 0
    assert query("SELECT count(*) FROM hive.logs.raw") == [[6]]
    assert query("SELECT count(*), count(data__brand_new) FROM delta.logs.events") == [[6, 1]]
    assert query(by_severity) == [["Error", 1], ["Info", 5]]
    assert query("SELECT count(*), count(DISTINCT country) FROM hive.logs.orders") == [[5, 4]]


def test_the_projection_finds_every_hour(query, bucket):
    archive = RunContext(shop_site(bucket, "projected").settings).archive
    Registrar(GlueDatabase("projected", S3Connection())).register(with_projection(raw_table("raw", archive), archive))
    counts = "SELECT team_id, hr, count(*) FROM hive.projected.raw WHERE dt = '2026-03-28' GROUP BY 1, 2 ORDER BY 1, 2"
    assert query(counts) == [["1", "08", 2], ["1", "09", 1], ["2", "08", 1]]


def test_crawled_tables_are_queried(query, bucket, cli):
    store = open_store(f"s3://{bucket}/drop")
    store.write("prices/2026/a.csv", b"Prices\r\n\r\nitem;Unit price\r\ntea;1.5\r\njam;\r\n")
    store.write("clicks/day=1/a.json.gz", gzip.compress(b'{"userId": 1, "http": {"user-agent": "curl"}}\n'))
    store.write("clicks/day=2/a.json", b'{"userId": 2, "tags": ["a"]}\n')
    assert cli("crawl", store.url, "--database", "crawled").code == 0
    assert query("SELECT * FROM hive.crawled.prices ORDER BY 1") == [["jam", None, "2026"], ["tea", 1.5, "2026"]]
    clicks = "SELECT userid, http.user_agent, tags, day FROM hive.crawled.clicks ORDER BY 1"
    assert query(clicks) == [[1, "curl", None, "1"], [2, None, ["a"], "2"]]


def test_the_view_gives_the_named_columns(query, bucket, cli):
    site = shop_site(bucket, "named")
    site.put("more", [event(payload, "spelt") for payload in SPELLINGS])
    assert cli("run", "--from", HOUR, "--to", HOUR).code == 0
    view = (
        cli("catalog", "ddl").out.partition('"events_named" AS ')[2].partition(";")[0].replace("FROM ", "FROM delta.")
    )
    names = f"SELECT message, trace_id, http_status, pod FROM ({view}) WHERE applicationname = 'spelt'"
    assert query(names) == [["m", "t", 503, "p"]] * len(SPELLINGS)
