"""What real servers, credentials and buckets do, played by the faulty proxy."""

import os
import re
import tempfile
from pathlib import Path

import boto3
import polars as pl
import pytest

import cx_pipeline as cx
from cx_pipeline.archive.listing import Archive
from cx_pipeline.archive.reading import ArchiveReader
from cx_pipeline.errors import StorageError
from cx_pipeline.hours import HourRange
from cx_pipeline.pipeline.glue import sync_catalog
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.aggregates import AggregateSettings
from cx_pipeline.settings.section import Section, digest_of
from cx_pipeline.storage import open_store, s3_client
from cx_pipeline_tests.support.archives import HOUR, Site, numbered, parquet_bytes
from cx_pipeline_tests.support.proxy import Fault


def init(cli, site):
    return cli("init", site.source.url, "--lake", site.lake.url, "--force")


def ignore_conditions(request):
    request.headers.pop("if-none-match", None)


def test_a_store_that_ignores_conditions_is_refused_before_the_first_write(s3_site, proxy, cli):
    s3_site.put("a", numbered([1]))
    proxy.fault_for = ignore_conditions
    with pytest.raises(cx.CxError, match="ignores If-None-Match"):
        s3_site.build()
    for outcome in cli("run"), init(cli, s3_site):
        assert (outcome.code, "ignores If-None-Match" in outcome.err) == (1, True)
    assert list(s3_site.lake.files()) == []


def test_init_tests_the_store_of_a_lake_that_exists(s3_site, proxy, cli):
    s3_site.put("a", numbered([1]))
    assert init(cli, s3_site).code == 0
    proxy.fault_for = ignore_conditions
    assert "ignores If-None-Match" in init(cli, s3_site).err


def test_init_names_a_second_archive_and_harmful_rules(s3_site, s3, bucket, cli):
    def warnings(*rules):
        listed = [{"ID": f"rule-{n}", "Status": "Enabled"} | rule for n, rule in enumerate(rules)]
        s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": listed})
        outcome = init(cli, s3_site)
        assert outcome.code == 0
        return re.findall(r"rule-\d|keeps versions|audit/v1 is another archive", outcome.err)

    key, month = s3_site.put("a", numbered([1])), {"Expiration": {"Days": 30}}
    assert warnings(month | {"Filter": {"Prefix": "source/"}}, month | {"Filter": {"Prefix": ""}}) == ["rule-1"]
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    assert warnings(month | {"Filter": {"Prefix": "lake/"}, "Status": "Disabled"}) == ["keeps versions"]
    s3.put_object(Bucket=bucket, Key=f"audit/v1/{key}", Body=b"")
    tidy = {"Filter": {"Prefix": "lake/"}, "NoncurrentVersionExpiration": {"NoncurrentDays": 1}}
    assert warnings(tidy) == ["audit/v1 is another archive"]


def test_init_does_without_the_right_to_read_a_buckets_rules(s3_site, proxy, cli):
    s3_site.put("a", numbered([1]))
    proxy.fault_for = lambda request: (
        re.search(r"\?(lifecycle|versioning)", request.path) and Fault(403, "AccessDenied")
    )
    assert init(cli, s3_site).code == 0


@pytest.fixture
def write_keys(tmp_path, monkeypatch):
    """Puts a key in the credentials file, which is then the only source of credentials."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "keys"))

    def write(key):
        file.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=x\n")

    write("old")
    return write


def test_keys_that_are_replaced_in_the_middle_of_a_build(s3_site, proxy, write_keys):
    s3_site.put("a", numbered([1]))
    s3_site.flatten()
    s3_site.put("b", numbered([2]))
    expired = set()

    def expire_at_the_commit(request):
        if request.key_id in expired:
            return Fault(400, "ExpiredToken")
        if request.method == "PUT" and "events/_delta_log" in request.path:
            expired.add("old")
            write_keys("new")
        return None

    proxy.fault_for = expire_at_the_commit
    s3_site.build()
    assert (s3_site.numbers(), expired) == ([1, 2], {"old"})


def test_refused_credentials_are_looked_up_again(bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    Path("config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys\n")
    Path("keys").write_text(keys := '{"Version": 1, "AccessKeyId": "old", "SecretAccessKey": "x"}')
    proxy.fault_for = lambda request: request.key_id == "old" and Fault(400, "ExpiredToken")
    store = open_store(f"s3://{bucket}")
    with pytest.raises(StorageError, match="credentials were refused"):
        store.folders()
    Path("keys").write_text(keys.replace("old", "new"))
    assert store.folders() == []


def test_polars_takes_nothing_from_a_stray_environment(bucket, proxy, write_keys, monkeypatch):
    store = open_store(f"s3://{bucket}")
    store.write("a.parquet", parquet_bytes(numbered([1])))
    stray = {"TOKEN": "x", "TIMEOUT": "30", "AWS_SESSION_TOKEN": "x", "AWS_ENDPOINT": f"{proxy.url}/elsewhere"}
    for name, value in (stray | {"AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true", "AWS_SKIP_SIGNATURE": "true"}).items():
        monkeypatch.setenv(name, value)
    assert pl.scan_parquet(store.url_of("a.parquet"), **store.polars_arguments()).collect().height == 1
    assert {(one.key_id, one.headers.get("x-amz-security-token")) for one in proxy.requests} == {("old", None)}


@pytest.fixture
def irish_bucket(s3, bucket):
    s3.create_bucket(Bucket=f"{bucket}-ie", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    return f"{bucket}-ie"


def test_a_buckets_region_is_asked_once(irish_bucket, proxy, monkeypatch):
    monkeypatch.setattr(s3_client, "_AWS_HOST", re.compile(re.escape(proxy.url)))
    regions = {open_store(f"s3://{irish_bucket}/{table}").engine_options()["aws_region"] for table in "abc"}
    assert (regions, len(proxy.requests)) == ({"eu-west-1"}, 1)


@pytest.mark.parametrize(
    ("bucket_name", "region", "fips", "endpoint"),
    [
        ("logs", "cn-north-1", "false", "https://logs.s3.cn-north-1.amazonaws.com.cn"),
        ("logs", "us-west-2", "true", "https://logs.s3-fips.us-west-2.amazonaws.com"),
        ("my.logs", "eu-west-1", "false", "https://s3.eu-west-1.amazonaws.com"),
    ],
)
def test_the_engines_get_the_endpoint_of_the_buckets_region(bucket_name, region, fips, endpoint, monkeypatch):
    """The region is given, so no request is made."""
    monkeypatch.setattr(s3_client.Client, "region_of", lambda *_: region)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_USE_FIPS_ENDPOINT", fips)
    options = open_store(f"s3://{bucket_name}").engine_options()
    assert (options["aws_region"], options["aws_endpoint_url"]) == (region, endpoint)


def test_glue_is_in_the_region_of_the_bucket(irish_bucket, proxy):
    site = Site(f"s3://{irish_bucket}")
    site.configure("[catalog]\nglue_database = 'irish'")
    site.put("a", numbered([1]))
    sync_catalog(RunContext(site.settings), HourRange())
    assert boto3.client("glue", "eu-west-1").get_table(DatabaseName="irish", Name="raw")


def test_a_server_that_knows_only_md5(bucket, proxy):
    def refuse(request):
        has_new_checksum = any("checksum" in name or name == "x-amz-trailer" for name in request.headers)
        lacks_md5 = request.path.endswith("?delete") and "content-md5" not in request.headers
        return (has_new_checksum or lacks_md5) and Fault(400, "InvalidArgument")

    proxy.fault_for, store = refuse, open_store(f"s3://{bucket}")
    store.write("small", b"x")
    with store.create("in-parts") as path:
        path.write_bytes(bytes(9 << 20))
    assert store.read("small") == b"x"
    store.delete(["small", "in-parts"])
    assert list(store.files()) == []


def test_throttling_outlasts_the_usual_three_tries(bucket, proxy, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    proxy.fault_for = lambda _: len(proxy.requests) < 7 and Fault(503, "SlowDown")
    assert open_store(f"s3://{bucket}").folders() == []


@pytest.mark.parametrize("fault", [Fault(503, "SlowDown"), Fault(400, "ExpiredToken"), Fault(500, "InternalError")])
def test_a_fault_of_the_service_is_not_blamed_on_the_file(s3_site, proxy, monkeypatch, fault):
    s3_site.put("a", numbered([1]))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    proxy.fault_for = lambda request: request.path.endswith("a.parquet") and fault
    with pytest.raises(StorageError) as failure:
        s3_site.flatten()
    assert "skip_files" not in str(failure.value)


@pytest.mark.parametrize(("denied", "is_blamed"), [("a.parquet", True), (".parquet", False)])
def test_a_denied_file_is_blamed_only_if_others_can_be_read(s3_site, proxy, denied, is_blamed):
    for name in "ab":
        s3_site.put(name, numbered([1]))
    proxy.fault_for = lambda request: request.path.endswith(denied) and Fault(403, "AccessDenied")
    with pytest.raises(cx.CxError, match="access is denied") as failure:
        s3_site.flatten()
    assert ("skip_files" in str(failure.value)) == is_blamed


@pytest.mark.parametrize("call", [(os, "pwrite"), (tempfile, "NamedTemporaryFile")], ids=["write", "create"])
def test_a_full_temporary_disk_is_not_blamed_on_the_file(s3_site, monkeypatch, call):
    s3_site.put("a", numbered([1]))
    [files] = Archive.find(s3_site.source).files_in(HourRange()).values()
    with Path("/dev/full").open("wb", buffering=0) as full:
        monkeypatch.setattr(*call, lambda *_, **__: full.write(b"x"))
        with pytest.raises(StorageError, match="No space left") as failure:
            list(ArchiveReader(s3_site.source).batches(files))
    assert "skip_files" not in str(failure.value)


def test_a_cleanup_that_fails_is_finished_by_the_next_run(s3_site, proxy, cli):
    s3_site.configure("keep_replaced = '0s'")
    s3_site.put("a", numbered([1]))
    s3_site.flatten()
    [old] = s3_site.lake.files("events/team_id=1")
    s3_site.put("a", numbered([2]))
    proxy.fault_for = lambda request: request.path.endswith("?delete") and Fault(403, "AccessDenied")
    s3_site.build()
    assert old in s3_site.lake.files("events/team_id=1")
    del proxy.fault_for
    cli("run", "--from", HOUR, "--to", HOUR)
    assert old not in s3_site.lake.files("events/team_id=1")


@pytest.mark.parametrize(
    "text", ["s3:/b/x", "S3:/b", "s3:b", "s3//b", "s3:\\\\b", "s3a://b", "https://b/x", "https:/b", "arn:aws:s3:::b"]
)
def test_a_mistyped_bucket_is_refused(site, cli, text):
    site.put("a", numbered([1]))
    before = set(Path().iterdir())
    for arguments in ["init", text, "--force"], ["run", "--lake", text], ["crawl", text]:
        outcome = cli(*arguments)
        assert (outcome.code, "s3://bucket/prefix" in outcome.err) == (1, True)
    with pytest.raises(cx.CxError, match="not a location"):
        site.configure(f"[exports.e]\ndestination = '{text}'\nparquet_schema = ''\ns3_path_dimensions = []")
    assert set(Path().iterdir()) == before


def test_an_address_given_for_a_local_file_makes_no_folder(site, cli):
    site.put("a", numbered([1]))
    assert "local path is needed" in cli("init", site.source.url, "--config", "s3://bucket/cx.toml").err
    assert not Path("s3:").exists()


def test_a_new_optional_setting_changes_no_digest_until_it_is_set():
    class Today(Section, frozen=True):
        name: str

    class Later(Today, frozen=True):
        every: str | None = None
        labels: dict[str, str] = {}

    assert digest_of([Today("a")]) == digest_of([Later("a")]) != digest_of([Later("a", every="5m")])
    recorded = {"name": "a", "table": "events", "filter": None, "group_by": [], "measures": {"events": "count"}}
    assert AggregateSettings(name="a").digest() == digest_of(recorded)
