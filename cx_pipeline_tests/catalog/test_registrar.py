"""What moto does not do by itself, such as failing single items, is added to its replies by botocore's hooks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
import pytest
from botocore.exceptions import ClientError

from cx_pipeline.catalog.formats import PARQUET
from cx_pipeline.catalog.glue import GlueDatabase
from cx_pipeline.catalog.registrar import Registrar
from cx_pipeline.catalog.shapes import fields_of, parse, spell
from cx_pipeline.catalog.tables import CatalogTable
from cx_pipeline.settings.section import S3Connection
from cx_pipeline_tests.support.glue import Glue

TABLE = CatalogTable("t", "s3://bucket/t/", PARQUET, {"a": "int"}, ["n"])


@pytest.fixture
def glue(aws):
    return Glue(aws)


@pytest.fixture
def database(glue):
    return GlueDatabase(glue.name, S3Connection())


def folders(count):
    return [f"n={n}" for n in range(count)]


def test_batches_stay_within_the_limits(glue, database):
    sizes = {}

    def record(params, model, **_):
        sizes.setdefault(model.name, []).extend(len(value) for value in params.values() if isinstance(value, list))

    database.client.meta.events.register("provide-client-params.glue", record)
    assert Registrar(database).register(TABLE, folders(130)).partitions_added == 130
    assert Registrar(database, dry_run=True).register(TABLE, folders(1001)).partitions_added == 871
    change = Registrar(database, prune_partitions=True).register(replace(TABLE, columns={"b": "int"}), folders(101))
    assert (change.partitions_updated, change.partitions_removed) == (101, 29)
    assert {name: found for name, found in sizes.items() if found} == {
        "BatchCreatePartition": [100, 30],
        "BatchGetPartition": [1000, 1],
        "BatchUpdatePartition": [100, 1],
        "BatchDeletePartition": [25, 4],
    }
    assert [storage["Columns"][0]["Name"] for storage in glue.partitions("t").values()] == ["b"] * 101


@pytest.mark.parametrize(
    ("code", "requests", "action"),
    [
        ("InternalServiceException", 2, "create"),
        ("AlreadyExistsException", 1, "create"),
        ("InvalidInputException", 1, "fail"),
    ],
)
def test_an_item_that_fails_is_retried_passed_over_or_reported(database, code, requests, action):
    replies = []

    def fail_once(parsed, **_):
        if not replies:
            parsed["Errors"] = [{"PartitionValues": ["1"], "ErrorDetail": {"ErrorCode": code, "ErrorMessage": "why"}}]
        replies.append(parsed)

    database.client.meta.events.register("after-call.glue.BatchCreatePartition", fail_once)
    change = Registrar(database).register(TABLE, folders(3))
    assert (len(replies), change.action) == (requests, action)
    assert action != "fail" or "1: InvalidInputException (why)" in change.notes[0]


def test_unprocessed_keys_are_asked_for_again(database):
    def answer_only_one(parsed, **_):
        parsed["UnprocessedKeys"] = [{"Values": partition["Values"]} for partition in parsed["Partitions"][1:]]
        del parsed["Partitions"][1:]

    Registrar(database).register(TABLE, folders(9))
    database.client.meta.events.register("after-call.glue.BatchGetPartition", answer_only_one)
    assert Registrar(database).register(TABLE, folders(9)).action == "none"


@pytest.mark.parametrize(
    ("code", "outcome"),
    [("ConcurrentModificationException", "add columns: b"), ("AccessDeniedException", "glue:UpdateTable is denied")],
)
def test_an_update_that_fails(database, code, outcome):
    versions = []

    def fail_once(params, **_):
        versions.append(params["VersionId"])
        if len(versions) == 1:
            raise ClientError({"Error": {"Code": code}}, "UpdateTable")

    Registrar(database).register(TABLE)
    database.client.meta.events.register("provide-client-params.glue.UpdateTable", fail_once)
    assert outcome in str(Registrar(database).register(replace(TABLE, columns={"a": "int", "b": "int"})))


def test_parallel_runs_all_succeed(glue, database):
    with ThreadPoolExecutor(4) as pool:
        changes = list(pool.map(lambda n: Registrar(database).register(TABLE, folders(n)), range(1, 5)))
    assert "fail" not in {change.action for change in changes}
    assert sorted(glue.partitions("t")) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("arrow_type", "spelling"),
    [
        (pa.json_(), "string"),
        (pa.uuid(), "binary"),
        (pa.float16(), "binary"),
        (pa.uint32(), "bigint"),
        (pa.time32("ms"), "int"),
        (pa.timestamp("us", "UTC"), "timestamp"),
        (pa.dictionary(pa.int8(), pa.string()), "string"),
        (pa.large_list(pa.null()), "array<string>"),
        (
            pa.struct(
                {"Sum": pa.decimal128(9, 2), "a:b": pa.int8(), "by": pa.map_(pa.string(), pa.list_(pa.date32()))}
            ),
            "struct<sum:decimal(9,2),by:map<string,array<date>>>",
        ),
    ],
)
def test_types(arrow_type, spelling):
    assert spell(fields_of([pa.field("x", arrow_type)])["x"]) == spelling
    assert spell(parse(spelling)) == spelling


def test_a_partition_follows_a_folder_that_is_encoded_anew(glue, database):
    Registrar(database).register(TABLE, ["n=a*b"])
    assert Registrar(database).register(TABLE, ["n=a%2Ab"]).partitions_updated == 1
    assert glue.partitions("t")["a*b"]["Location"] == "s3://bucket/t/n=a%2Ab/"
