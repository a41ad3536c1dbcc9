"""Named columns, and aggregates with `every`, expressions and `sql`."""

import json
import random
from datetime import UTC, datetime

import duckdb
import pytest

import cx_pipeline as cx
from cx_pipeline_tests.flatten.test_unpacking import pairs
from cx_pipeline_tests.support.archives import HOUR, event

COLUMNS = """
[fields]
parse = { "data.log" = "json" }
key_values = ["data.attributes"]
[columns.took]
type = "double"
from = ["data.http.ms", "data.log.responseTime", "data.attributes.ms"]
[columns.route]
from = ["data.http.route", "data.log.req.url", 'data.attributes["http.route"]']
"""
MEASURES = """n = "count", bad = "count_if(http_status >= 500)", p95 = "quantile(took, 0.95)\""""
AGGREGATES = f"""
[[aggregates]]
name = "by_keys"
every = "5m"
group_by = ["applicationname", {{ path = "lower(route)" }}]
measures = {{ {MEASURES}, rate = "avg((http_status >= 500)::INT)" }}
[[aggregates]]
name = "by_formula"
every = "5m"
group_by = ["applicationname", {{ path = "lower(route)" }}]
measures = {{ {MEASURES}, rate = "count_if(http_status >= 500) / count" }}
[[aggregates]]
name = "by_sql"
sql = '''SELECT time_bucket(INTERVAL 5 MINUTE, timestamp) AS time, applicationname, lower(route) AS path,
count(*) AS n, count_if(http_status >= 500) AS bad, quantile_cont(took, 0.95) AS p95, bad / n AS rate
FROM events GROUP BY ALL'''
"""
FROM_RAW = """
WITH raw AS (SELECT src_obj__event_metadata m, src_obj__event_labels l, src_obj__user_data d FROM read_parquet(?)),
requests AS (SELECT (m->>'timestamp')::TIMESTAMP AS t, l->>'applicationname' AS app,
  coalesce(d->>'$.http.route', (d->>'log')->>'$.req.url', d->>'$.attributes[0].value.stringValue') AS route,
  coalesce(d->>'$.http.status', (d->>'log')->>'$.res.statusCode', d->>'$.attributes[1].value.intValue')::INT AS status,
  coalesce(d->>'$.http.ms', (d->>'log')->>'responseTime', d->>'$.attributes[2].value.doubleValue')::DOUBLE AS ms
  FROM raw)
SELECT minute(t) // 5 * 5, app, lower(route), count(*), count_if(status >= 500), quantile_cont(ms, 0.95),
  avg((status >= 500)::INT) FROM requests GROUP BY ALL ORDER BY 1, 2, 3
"""


def requests(rng, count):
    for _ in range(count):
        route, status = rng.choice(["/a", "/A", "/b"]), rng.choice([200, 200, 404, 500, 503])
        ms = rng.choice([rng.randrange(900), rng.random() * 900])
        otel = {
            "http.route": {"stringValue": route},
            "http.response.status_code": {"intValue": str(status)},
            "ms": {"doubleValue": ms},
        }
        shapes = {
            "plain": {"http": {"route": route, "status": rng.choice([status, str(status)]), "ms": ms}},
            "pino": {"log": json.dumps({"req": {"url": route}, "res": {"statusCode": status}, "responseTime": ms})},
            "otel": {"attributes": pairs(**otel)},
        }
        app = rng.choice(list(shapes))
        yield event(shapes[app], app, timestamp=f"{HOUR}:{rng.randrange(60):02}:{rng.randrange(60):02}.000")


def test_rates_and_latency_equal_a_query_on_the_raw_json(site):
    site.configure(COLUMNS + AGGREGATES)
    rng = random.Random(0)
    for name, count in ("first", 3000), ("late", 200):
        site.put(name, list(requests(rng, count)))
        site.build()
        wanted = duckdb.execute(FROM_RAW, [f"{site.source.url}/**/*.parquet"]).fetchall()
        for table in "by_keys", "by_formula", "by_sql":
            rows = site.read(table).select("time", "applicationname", "path", "n", "bad", "p95", "rate").rows()
            found = sorted((time.minute, *rest) for time, *rest in rows)
            assert found == [pytest.approx(row) for row in wanted], table


SPELLINGS = [
    {"log": "m", "trace_id": "t", "status": "503", "kubernetes": {"pod_name": "p"}},
    {"@m": "m", "@tr": "t", "StatusCode": 503, "kubernetes": {"pod": {"name": "p"}}},
    {"message": "m", "trace": {"id": "t"}, "http": {"response": {"status_code": 503}}, "kubernetes.pod.name": "p"},
    {"body": "m", "traceId": "t", "attributes": {"http.status_code": 503.0, "k8s.pod.name": "p"}, "status": "ok"},
]


@pytest.mark.parametrize("max_columns", [0, 2000])
def test_sql_and_scan_agree_on_the_built_in_names(site, ask, max_columns):
    site.configure(f"[fields]\nmax_columns = {max_columns}")
    site.put("a", [event(payload) for payload in SPELLINGS])
    site.flatten()
    one = {"message": "m", "trace_id": "t", "http_status": 503, "pod": "p"}
    assert ask("sql", f"SELECT {', '.join(one)} FROM events") == site.read().select(*one).to_dicts() == [one] * 4


def test_an_own_column_overrides_and_serves_a_classifier_with_a_timestamp(site):
    site.configure(
        "[columns.message]\nfrom = ['data.a', 'data.b']\n"
        "[[classifiers]]\nname = 'lines'\nfield = 'message'\npattern = 'at %{GREEDYDATA:at:timestamp}'"
    )
    times = ["28/Mar/2026:10:00:00 +0200", "2026-03-28 08:00:00,000", "2026-03-28T08:00:00Z"]
    site.put("a", [event({key: f"at {time}", "message": "no"}) for key, time in zip("aba", times, strict=True)])
    site.build()
    assert site.read("lines")["at"].to_list() == [datetime(2026, 3, 28, 8, tzinfo=UTC)] * 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("every = '7m'", "divide an hour"),
        ("measures = { bad = 'count_if(statuss >= 500)' }", "measure bad of aggregate mine.*statuss"),
        ("group_by = [{ g = 'lowr(severity)' }]", "g of aggregate mine.*lowr"),
        ("filter = 'severity ='", "aggregate mine"),
        ("sql = 'SELECT sevrity FROM events'", "aggregate mine.*sevrity"),
        ("sql = 'SELECT count(*) AS n FROM evnts'", "mine.*evnts"),
        ("sql = 'DROP TABLE events'", "aggregate mine"),
        ("""sql = "SELECT content FROM events, read_text('cx_pipeline.toml')" """, "aggregate mine"),
    ],
)
def test_a_mistake_is_reported_when_the_settings_load(site, keys, cause):
    with pytest.raises(cx.CxError, match=f"(?s){cause}"):
        site.configure(f"[[aggregates]]\nname = 'mine'\n{keys}")


@pytest.mark.parametrize(("setting", "wanted"), [("true", [5, 7]), ("false", [7])])
def test_an_export_takes_numbers_that_came_as_text_if_told_to(site, setting, wanted):
    site.configure(
        f"[exports.out]\ndestination = '{site.root}/out'\njson_objects = ['Payload']\nnumbers_from_text = {setting}\n"
        "parquet_schema = 'message m { required group log { required int64 n; } }'\n"
        "s3_path_dimensions = [{ name = 'app', source = 'Type' }]\n[fields.parse]\n'data.log' = 'json'"
    )
    site.put("a", [event({"log": json.dumps({"n": n})}) for n in ("5", 7, "007", "1.5")])
    site.build()
    assert sorted(n for (n,) in duckdb.sql(f"SELECT log.n FROM '{site.root}/out/**/*.parquet'").fetchall()) == wanted


def test_an_event_that_fails_a_query_names_the_aggregate_and_the_way_out(site):
    site.configure("[[aggregates]]\nname = 'mine'\nsql = 'SELECT applicationname::INT AS n FROM events'")
    site.put("a", [event({})])
    with pytest.raises(cx.CxError, match=r"aggregate mine.*'shop'.*TRY_CAST"):
        site.build()
