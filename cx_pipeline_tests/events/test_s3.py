"""What is particular to S3: paging, ranges, profiles, and the ways it fails."""

import io
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cx_pipeline as cx
from cx_pipeline_tests.events.test_recovery import NEW, OLD, assert_recovers, prepare
from cx_pipeline_tests.support.archives import HOUR, Site, numbered, parquet_bytes
from cx_pipeline_tests.support.proxy import Fault


def source_reads(proxy):
    return [
        request
        for request in proxy.requests
        if request.method == "GET" and request.path.endswith(".parquet") and "/source/" in request.path
    ]


@pytest.mark.slow
def test_a_listing_of_more_than_a_thousand_keys(bucket):
    site = Site(f"s3://{bucket}")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: site.put(f"{n:04}", numbered([n])), range(1010)))
    site.build()
    assert site.numbers() == list(range(1010))
    assert site.read("severity_by_application")["events"].to_list() == [1010]


def test_only_the_three_columns_are_fetched_and_only_once(s3_site, proxy):
    table, rng = pq.read_table(io.BytesIO(parquet_bytes(numbered(range(2000))))), random.Random(1)
    for n in range(6):
        table = table.add_column(n, f"extra_{n}", pa.array([rng.randbytes(600) for _ in range(2000)]))
    pq.write_table(table, content := io.BytesIO(), row_group_size=1000)
    s3_site.put("wide", content.getvalue())
    s3_site.flatten()
    assert s3_site.numbers() == list(range(2000))
    assert 0 < sum(request.reply_bytes for request in source_reads(proxy)) < len(content.getvalue()) / 8
    proxy.requests.clear()
    s3_site.flatten()
    assert source_reads(proxy) == []
    assert {request.method for request in proxy.requests} <= {"GET", "HEAD"}


def test_source_and_lake_have_their_own_profile_and_endpoint(s3_site, proxy, tmp_path, monkeypatch):
    s3_site.put("a", numbered([1]))
    (tmp_path / "keys").write_text(
        "".join(f"[{n}]\naws_access_key_id={n}\naws_secret_access_key=x\n" for n in ("reader", "writer"))
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    s3_site.configure(
        f'source_s3 = {{profile = "reader", endpoint_url = "{proxy.url}"}}\n'
        f'lake_s3 = {{profile = "writer", endpoint_url = "{proxy.url}"}}'
    )
    proxy.requests.clear()
    s3_site.build()
    assert s3_site.numbers() == [1]
    assert {(request.key_id, request.method) for request in proxy.requests if "source" in request.path} == {
        ("reader", "GET")
    }
    assert {request.key_id for request in proxy.requests if "source" not in request.path} == {"writer"}


@pytest.mark.parametrize("fault", [Fault(500, "InternalError"), Fault(503, "SlowDown")], ids=["500", "503"])
@pytest.mark.slow
def test_passing_errors_are_retried(s3_site, proxy, fault):
    prepare(s3_site)
    kinds = {
        ("GET", "c.parquet"),
        ("PUT", ".parquet"),
        ("PUT", ".json"),
        ("PUT", ".gz"),
        ("GET", ".json"),
        ("POST", ""),
    }

    def first_of_each_kind(request):
        kind = next((kind for kind in [*kinds] if kind[0] == request.method and request.path.endswith(kind[1])), None)
        kinds.discard(kind)
        return kind and fault

    proxy.fault_for = first_of_each_kind
    assert_recovers(s3_site)
    assert not kinds


def test_a_commit_whose_answer_is_lost_counts_once(s3_site, proxy):
    prepare(s3_site)
    lost = set()

    def lose_first_answer(request):
        if request.method == "PUT" and "events/_delta_log" in request.path and request.path not in lost:
            lost.add(request.path)
            return Fault(500, "InternalError", applied=True)
        return None

    proxy.fault_for = lose_first_answer
    assert_recovers(s3_site)
    assert lost


@pytest.mark.parametrize(
    ("method", "part", "fault", "message"),
    [
        ("GET", "c.parquet", Fault(403, "AccessDenied"), "c.parquet: access is denied"),
        ("GET", "c.parquet", Fault(403, "InvalidObjectState"), "c.parquet: it is in cold storage"),
        ("GET", "c.parquet", Fault(503, "SlowDown"), "c.parquet: the server answered SlowDown"),
        ("PUT", "team_id=2", Fault(500, "InternalError"), "the server answered InternalError"),
        ("PUT", "_delta_log", Fault(403, "AccessDenied"), "_delta_log/.*: access is denied"),
    ],
)
def test_a_lasting_error_fails_the_hour_and_keeps_its_last_good_state(
    s3_site, proxy, monkeypatch, method, part, fault, message
):
    prepare(s3_site)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    s3_site.configure()
    proxy.fault_for = lambda request: fault if request.method == method and part in request.path else None
    with pytest.raises(cx.CxError, match=message) as failure:
        cx.flatten_hour(s3_site.settings, HOUR)
    assert "test-key-id" not in str(failure.value)
    del proxy.fault_for
    assert s3_site.numbers() == OLD != NEW
    assert_recovers(s3_site)
