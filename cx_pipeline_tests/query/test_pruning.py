import json
import random
import re
from datetime import UTC, datetime

import polars as pl
import pytest

import cx_pipeline as cx
from cx_pipeline.lake import log
from cx_pipeline.query import views
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.sql import run_sql
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, event

APPLICATIONS = {"a": ["api", "auth"], "b": ["cart"], "c": ["it's", "shop"], "d": [None]}
"""By team, which gives each its own file."""


def build(site, applications=APPLICATIONS):
    for n, (team, names) in enumerate(applications.items()):
        details = {"timestamp": f"{HOUR}:{n}0:00.000500", "severity": "Error" if n == 1 else "Info"}
        site.put(
            "a",
            [event({"n": n, team: 1}, name, labels={"subsystemname": "cart"}, **details) for name in names],
            team=team,
        )
    site.build()
    return RunContext(site.settings).events


def damage_all_but(events, teams):
    for key in events.snapshot.log.files:
        if key.removeprefix("team_id=")[0] not in teams:
            events.store.write(key, b"broken")


def answer(site, sql):
    with run_sql(Scope(site.settings), sql) as found:
        return sorted(found.rows(), key=repr)


def test_a_filter_opens_only_the_files_that_can_match(any_site):
    damage_all_but(build(any_site), "b")
    for condition in (
        "applicationname = 'cart'",
        "applicationname IN ('billing', 'cart', 'zoo')",
        "applicationname LIKE 'ca%' AND data.n = 1",
        "severity = 'error'",
        f"timestamp BETWEEN '{HOUR}:05:00' AND TIMESTAMP '{HOUR}:05:00' + INTERVAL 10 MINUTE",
        "'cart' = applicationname OR timestamp > now() + INTERVAL 100 YEAR",
        "applicationname LIKE 'car%' OR timestamp IS NULL",
        "team_id = 'b' OR applicationname > 'x'",
    ):
        assert answer(any_site, f"SELECT data__n FROM events WHERE {condition}") == [(1,)], condition
    for query in (
        "WITH e AS (SELECT applicationname AS app, data__n FROM events) SELECT data__n FROM e WHERE app = 'cart'",
        "SELECT b.data__n FROM events a JOIN events b USING (applicationname) WHERE a.applicationname = 'cart'",
        "SELECT data__n FROM events WHERE applicationname = 'cart' ORDER BY timestamp LIMIT 5",
        "CREATE TABLE t AS FROM events WHERE applicationname = 'cart'; SELECT data__n FROM t",
        "SELECT count(*) + 1 FROM events WHERE applicationname = 'zoo'",
    ):
        assert answer(any_site, query) == [(1,)], query
    times = (datetime(2026, 3, 28, 8, minute, tzinfo=UTC) for minute in (5, 15))
    for test in (
        pl.col("applicationname") == "cart",
        pl.col("applicationname").is_in(["cart", "dns"]) & (pl.col("data__n") > 0),
        pl.col("timestamp").is_between(*times),
    ):
        assert cx.scan(any_site.settings, "events").filter(test).collect()["data__n"].to_list() == [1], test


def test_a_small_file_on_s3_takes_one_request(s3_site, proxy, ask):
    build(s3_site)
    for command in ("sql", "SELECT max(source_file), max(logid) FROM events"), ("find", "cart"):
        proxy.requests.clear()
        assert ask(*command)
        asked = [request.method for request in proxy.requests if re.search("events(/|%2F)team_id.*hr", request.path)]
        assert asked == ["GET"] * len(APPLICATIONS) * (2 if "find" in command else 1), command  # to look, and to print


def test_bounds_outlive_a_checkpoint(site):
    events = build(site)
    for _ in range(log.CHECKPOINT_INTERVAL):
        events.commit(events.snapshot, [])
    damage_all_but(events, "d")
    assert answer(site, "SELECT data__n FROM events WHERE applicationname IS NULL") == [(3,)]


@pytest.mark.parametrize("stats", [None, "{}", "{cut", json.dumps({"maxValues": {"timestamp": f"{HOUR}:00:00.000Z"}})])
def test_a_file_with_another_writers_statistics_is_kept(site, stats):
    events = build(site, {"a": ["api"], "b": ["cart"]})
    key, file = min(events.snapshot.log.files.items())
    events.commit(events.snapshot, [{"add": {"path": key, "size": file.size, "stats": stats}}])
    query = f"SELECT data__n FROM events WHERE applicationname = 'api' AND timestamp > '{HOUR}:00:00.0001'"
    assert answer(site, query) == [(0,)]
    later = pl.col("timestamp") > datetime(2026, 3, 28, 8, 0, 0, 100, tzinfo=UTC)
    rows = cx.scan(site.settings, "events")
    assert [some.select(pl.len()).collect().item() for some in (rows, rows.filter(later, applicationname="api"))] == [
        2,
        1,
    ]


QUERIES = (
    "SELECT data__n FROM events WHERE {}",
    "SELECT (SELECT count(*) FROM events), count(*) FROM events WHERE {}",
    "SELECT data__n FROM events WHERE {} UNION ALL SELECT data__n FROM events WHERE {}",
    "SELECT k, data__n FROM range(6) r(k) LEFT JOIN events ON k = data__n WHERE {}",
    "SELECT k, data__n FROM range(6) r(k) ASOF JOIN (FROM events WHERE {}) ON k >= data__n WHERE {}",
    "SELECT data__n FROM (FROM events ORDER BY data__n, applicationname LIMIT 3) WHERE {}",
    "SELECT data__n FROM (SELECT * REPLACE (subsystemname AS applicationname) FROM events) WHERE {}",
    "SELECT data__n FROM (SELECT * REPLACE (upper(applicationname) AS applicationname) FROM events) WHERE {}",
    "SELECT k FROM (SELECT *, rank() OVER (ORDER BY data__n) AS k FROM events) WHERE {}",
    "SELECT (SELECT count(*) FROM events b WHERE b.data__n < a.data__n) FROM events a WHERE {}",
    "WITH e AS MATERIALIZED (FROM events) SELECT (SELECT max(data__n) FROM e), data__n FROM e WHERE {}",
    "FROM (PIVOT events ON data__n USING count(*) GROUP BY applicationname, timestamp, severity, team_id) WHERE {}",
    "SET default_collation = nocase; SET TimeZone = 'Asia/Tokyo'; SELECT data__n FROM events WHERE {}",
    "CREATE TABLE t AS FROM events WHERE {}; SELECT (SELECT count(*) FROM t), count(*) FROM events WHERE {}",
)
NAMES = ("'api'", "'CART'", "'cart'", "'it''s'", "''", "'é'", "'b' || chr(0)", "e'x\\ntimestamp IS NULL\\ny'", "NULL")
TIMES = tuple(f"'{HOUR}:{time}'" for time in ("00:00", "10:00.0005", "10:00.000501", "25:00+00", "30:00.0005"))
VALUES = {"applicationname": NAMES, "timestamp": TIMES, "severity": ("'Info'", "'error'"), "team_id": ("'a'", "'c'")}


def random_condition(chance, depth=2):
    if depth and chance.random() < 0.6:
        form = chance.choice(("({} AND {})", "({} OR {})", "({} OR {})", "NOT ({})"))
        return form.format(random_condition(chance, depth - 1), random_condition(chance, depth - 1))
    column = chance.choice(("applicationname", *VALUES))
    comparisons = (f"{sign} {{}}" for sign in ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"))
    form = chance.choice((*comparisons, "IN ({}, {})", "NOT IN ({}, {})", "BETWEEN {} AND {}", "IS NULL"))
    if column == "applicationname" and chance.random() < 0.2:
        form = chance.choice(("LIKE 'a%'", "LIKE 'ca%'", "LIKE 'i_''%'", "ILIKE 'c%'", "LIKE 'é%'"))
    return f"{column} {form.format(*chance.choices(VALUES[column], k=2))}"


def test_pruning_changes_no_answer(site, monkeypatch):
    build(site, APPLICATIONS | {"e": [None, "é" * 2000, "CART"]})
    chance = random.Random(1)
    queries = [query.format(random_condition(chance), random_condition(chance)) for query in QUERIES * 2]
    queries += [QUERIES[6].format("applicationname = 'cart' OR timestamp IS NULL")]
    pruned = {query: answer(site, query) for query in queries}
    monkeypatch.setattr(views, "scan_conditions", lambda *_: [])
    for query, rows in pruned.items():
        assert rows == answer(site, query), query
