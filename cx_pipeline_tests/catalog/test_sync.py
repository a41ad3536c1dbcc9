import json
from pathlib import Path

import dagster as dg
import pytest

from cx_pipeline.defs import build_definitions
from cx_pipeline_tests.catalog.sites import NEXT_HOUR, order, shop_site
from cx_pipeline_tests.support.archives import HOUR, event
from cx_pipeline_tests.support.glue import Glue
from cx_pipeline_tests.support.runs import materializations


@pytest.fixture
def glue(aws):
    return Glue(aws)


@pytest.fixture
def shop(bucket, glue):
    return shop_site(bucket, glue.name)


@pytest.fixture
def sync(cli):
    def run(*options, code=0):
        outcome = cli("catalog", "sync", "--format", "json", *options)
        assert outcome.code == code, outcome.err
        return {row["table"]: row for row in map(json.loads, outcome.out.splitlines())}

    return run


def test_sync_repairs_a_team_or_a_range_and_then_the_rest(shop, glue, sync):
    assert sync("--dry-run")["raw"]["partitions_added"] == 3
    assert not glue.exists()
    sync("--team", "2")
    assert list(glue.partitions("raw")) == ["2/2026-03-28/08"]
    assert sync("--from", NEXT_HOUR)["raw"]["partitions_added"] == 1
    assert sync()["raw"]["partitions_added"] == 1
    assert glue.partitions("raw")["1/2026-03-28/09"]["Location"] == f"{shop.source.url}/team_id=1/dt=2026-03-28/hr=09/"
    assert list(glue.columns("raw")) == ["src_obj__event_labels", "src_obj__event_metadata", "src_obj__user_data"]
    assert {row["action"] for row in sync().values()} == {"none"}


def test_the_hourly_job_keeps_glue_current_and_its_failure_spares_the_tables(shop, glue, sync, bucket):
    job = build_definitions(shop.settings).resolve_job_def("build_hour")
    job = job.get_subset(asset_selection=set(map(dg.AssetKey, ("events", "orders", "glue_catalog"))))
    glue.create_foreign("raw", "s3://elsewhere/")
    result = job.execute_in_process(partition_key="2026-03-28-08:00", raise_on_error=False)
    (failure,) = result.get_step_failure_events()
    assert [len(materializations(result, asset)) for asset in ("events", "orders", "glue_catalog")] == [1, 1, 0]
    assert "was not made by cx_pipeline" in failure.step_failure_data.user_failure_data.description
    assert glue.columns("raw") == {"theirs": "int"}
    assert shop.numbers() == [1, 2, 3]
    assert sorted(glue.partitions("orders")) == ["de", "fr"]

    glue.client.delete_table(DatabaseName=glue.name, Name="raw")
    shop.put("d", [event({"new": [1.5]}, "cart", hour=NEXT_HOUR)], hour=NEXT_HOUR)
    assert job.execute_in_process(partition_key="2026-03-28-09:00").success
    assert sorted(glue.partitions("raw")) == ["1/2026-03-28/08", "1/2026-03-28/09", "2/2026-03-28/08"]
    events = glue.table("events")
    assert events["Parameters"]["spark.sql.sources.provider"] == "delta"
    assert events["StorageDescriptor"]["SerdeInfo"]["Parameters"]["path"] == f"{shop.lake.url}/events"
    expected = {"timestamp": "timestamp", "overflow": "map<string,string>", "data__new": "array<double>"}
    assert glue.columns("events").items() >= expected.items()
    assert glue.columns("orders") == {
        "n": "bigint",
        "small": "smallint",
        "my_obj": "struct<my_message_field:string,date:int>",
    }
    assert glue.partitions("orders")["it"]["Location"] == f"s3://{bucket}/exports/orders/country=it/"
    assert {row["action"] for row in sync().values()} == {"none"}


def test_an_export_that_only_the_stream_feeds_is_registered(shop, glue, sync, cli):
    with Path("cx_pipeline.toml").open("a") as settings:
        settings.write("hourly = false\nbatch_dir = 'batches'\n")
    Path("orders.jsonl").write_text(json.dumps({"Type": "shop", "Payload": {"n": 1, "country": "fr"}}))
    assert cli("partition", "orders", "orders.jsonl").code == 0
    assert sync("--from", HOUR)["orders"]["action"] == "create"
    sync()
    assert list(glue.partitions("orders")) == ["fr"]


def test_without_a_database_there_is_no_asset(site):
    assert dg.AssetKey("glue_catalog") not in build_definitions(site.settings).resolve_all_asset_keys()


def test_tables_that_ddl_made_are_kept_working(shop, glue, sync):
    glue.create_foreign("events", f"{shop.lake.url}/events")
    assert sync()["events"]["action"] == "skip"
    raw = glue.table("raw")
    parameters = raw["Parameters"] | {"projection.enabled": "true", "owner": "ops"}
    entry = {key: raw[key] for key in ("Name", "StorageDescriptor", "PartitionKeys")} | {"Parameters": parameters}
    glue.client.update_table(DatabaseName=glue.name, TableInput=entry)
    shop.put("e", [order(9)], team="7")
    sync()
    assert glue.table("raw")["Parameters"].items() >= {("projection.team_id.values", "1,2,7"), ("owner", "ops")}
    assert glue.columns("events") == {"theirs": "int"}


def test_another_lake_cannot_take_the_tables_over(shop, glue, sync, bucket):
    sync()
    refused = sync("--lake", f"s3://{bucket}/other", code=1)
    assert f"describes {shop.lake.url}/events" in refused["events"]["note"]


def test_ddl(shop, glue, cli):
    statements = cli("catalog", "ddl", "--from", HOUR, "--to", HOUR, "--team", "2").out.split("\n\n")
    assert statements[0] == f"CREATE DATABASE IF NOT EXISTS `{glue.name}`;"
    assert (
        "  `src_obj__user_data` string\n)\nPARTITIONED BY (`team_id` string, `dt` string, `hr` string)" in statements[1]
    )
    assert "projection" not in statements[1]
    assert statements[2:4] == [
        f"ALTER TABLE `{glue.name}`.`raw` ADD IF NOT EXISTS\n  PARTITION (`team_id` = '2', `dt` = '2026-03-28', "
        f"`hr` = '08') LOCATION '{shop.source.url}/team_id=2/dt=2026-03-28/hr=08/';",
        f"CREATE EXTERNAL TABLE IF NOT EXISTS `{glue.name}`.`events`\nLOCATION '{shop.lake.url}/events'\n"
        "TBLPROPERTIES ('table_type' = 'DELTA');",
    ]
    projected = cli("catalog", "ddl")
    for text in (
        "'projection.team_id.values' = '1,2'",
        "'projection.dt.range' = '2026-03-28,NOW+1DAYS'",
        "'projection.hr.digits' = '2'",
        f"'{shop.source.url}/team_id=${{team_id}}/dt=${{dt}}/hr=${{hr}}/'",
        "`my_obj` struct<`my_message_field`:string,`date`:int>",
    ):
        assert text in projected.out
    assert "ALTER" not in projected.out
    assert "Not built yet: events" in projected.err


def test_ddl_of_local_folders_says_so_and_keeps_odd_names_as_text(site, cli):
    site.put("a", [order(1)], team="o'x\\\x1b")
    outcome = cli("catalog", "ddl", "--partitions")
    assert r"`team_id` = 'o\'x\\\u001b'" in outcome.out
    assert "LOCATION 's3://your-bucket/source/'" in outcome.out
    assert "Athena reads only S3" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sync"], "Give --database"),
        (["sync", "--database", "logs"], "Athena reads only S3"),
        (["sync", "--database", "My Logs"], "cannot name a Glue database"),
        (["ddl", "--team", "11"], "no team '11'. Did you mean '1'?"),
        (["ddl", "--projection", "--last", "3h"], "either --projection or a range"),
    ],
)
def test_refusals(site, cli, arguments, message):
    site.put("a", [order(1)])
    outcome = cli("catalog", *arguments)
    assert (outcome.code, message in outcome.err) == (1, True), outcome.err
