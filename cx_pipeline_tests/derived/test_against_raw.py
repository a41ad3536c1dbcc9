"""Each aggregate against DuckDB on the raw JSON of the `dirty` profile, before and after a late file."""

from pathlib import Path

import duckdb
import pytest

from benchmarks.archives import write_archive

OWN_AGGREGATE = """
[[aggregates]]
name = "latency"
filter = "data.http.status >= 400 OR data.http.status = 'timeout'"
group_by = ["data.http.status"]
measures = { n = "count", paths = "count_distinct(data.http.path)", p90 = "quantile(data.http.durationMs, 0.9)" }
"""
RAW = """
    CREATE TABLE raw AS SELECT
        src_obj__event_labels ->> 'applicationname' AS app, src_obj__event_labels ->> 'subsystemname' AS subsystem,
        src_obj__event_metadata ->> 'severity' AS severity, src_obj__event_metadata ->> 'priorityclass' AS priority,
        (src_obj__event_metadata ->> 'timestamp')::TIMESTAMP AT TIME ZONE 'UTC' AS moment,
        src_obj__user_data AS payload, strlen(payload) AS size, if(json_valid(payload), payload, NULL) AS data
    FROM read_parquet(?)
"""
QUESTIONS = [
    (
        "SELECT applicationname, severity, events, payload_bytes FROM severity_by_application",
        "SELECT app, severity, count(*), sum(size) FROM raw GROUP BY ALL",
    ),
    (
        "SELECT applicationname, subsystemname, priorityclass, events, payload_bytes FROM volume_by_subsystem",
        "SELECT app, subsystem, priority, count(*), sum(size) FROM raw GROUP BY ALL",
    ),
    (
        "SELECT applicationname, events, errors, error_rate, warnings, payload_bytes, hours_covered FROM daily_summary",
        """SELECT app, count(*), countif(severity IN ('Error', 'Critical')) AS errors, errors / count(*),
           countif(severity = 'Warning'), sum(size), 1 FROM raw GROUP BY app""",
    ),
    (
        """SELECT applicationname, severity, template, events, first_seen, last_seen, example FROM error_patterns
           WHERE template NOT LIKE '{%'""",
        """SELECT app, severity, regexp_replace(message, '[0-9]+', '<*>', 'g'), count(*), min(moment), max(moment),
           arg_min(message, moment) FROM (
               SELECT *, if(data IS NULL, payload, json_value(data, '$.message') ->> '$') AS message FROM raw
           ) WHERE severity IN ('Warning', 'Error', 'Critical') AND message NOT LIKE '{%' GROUP BY ALL""",
    ),
    (
        "SELECT applicationname, sum(events) FROM error_patterns GROUP BY ALL",
        "SELECT app, count(*) FROM raw WHERE severity IN ('Warning', 'Error', 'Critical') GROUP BY ALL",
    ),
    (
        """SELECT applicationname, regexp_replace(path, '[^a-zA-Z0-9]', '', 'g'), kind = 'string', sum(events),
           sum(bytes) FROM field_usage GROUP BY ALL""",
        """SELECT app, 'data' || regexp_replace(fullkey, '[^a-zA-Z0-9]', '', 'g'), type = 'VARCHAR', count(*),
           sum(CASE type WHEN 'VARCHAR' THEN strlen(value ->> '$') WHEN 'ARRAY' THEN strlen(value)
               WHEN 'BOOLEAN' THEN 1 ELSE 8 END)
           FROM raw, json_tree(data) WHERE type != 'OBJECT' AND fullkey NOT LIKE '%[%' GROUP BY ALL
           UNION ALL SELECT app, 'data', false, count(*), sum(size) FROM raw WHERE data IS NULL GROUP BY app""",
    ),
    (
        "SELECT data__http__status, n, paths, round(p90, 6) FROM latency",
        """SELECT data ->> '$.http.status' AS status, count(*), count(DISTINCT data ->> '$.http.path'),
           round(quantile_cont((data ->> '$.http.durationMs')::DOUBLE, 0.9), 6) FROM raw
           WHERE status IN ('404', '500', 'timeout') GROUP BY ALL""",
    ),
]


@pytest.fixture
def database():
    with duckdb.connect() as connection:
        yield connection


def test_every_aggregate_equals_a_query_on_the_raw_archive(site, database):
    site.configure(OWN_AGGREGATE)
    for seed, rows in ((1, 4000), (2, 1500)):
        write_archive(Path(site.source.url), "dirty", rows, seed=seed, rows_per_file=2500)
        tables = site.build()
        database.execute("DROP TABLE IF EXISTS raw")
        database.execute(RAW, [f"{site.source.url}/*/*/*/*.parquet"])
        for name in tables.keys() - {"events"}:
            database.register(name, site.read(name).to_arrow())
        for ours, theirs in QUESTIONS:
            expected = database.sql(theirs).fetchall()
            assert expected
            assert sorted(database.sql(ours).fetchall(), key=str) == sorted(expected, key=str), ours
