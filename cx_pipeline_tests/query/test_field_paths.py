"""Field paths and severities in `sql`, and what it says that an answer leaves out."""

from cx_pipeline.query.scope import Scope
from cx_pipeline.query.sql import run_sql
from cx_pipeline_tests.support.archives import event

ID = 2**53 + 1


def answer(site, query):
    with run_sql(Scope(site.settings), query) as found:
        return list(found.rows()), list(found.notices)


def test_paths_and_severities_work_in_every_clause(site, ask, cli):
    site.configure("[fields]\nmaps = ['data.m']")
    site.put(
        "a",
        [
            event({"s": 500, "id": ID, "pod": {"app.name": "cart"}, "ms": "9", "tags": ["a", "b"]}, severity="Error"),
            event({"s": "1000", "id": ID - 1, "ms": "10", "m": {"k": 3}, "order": {"é": 1}}, severity="Critical"),
            event({"s": "timeout", "S": 1, "ok": True}, severity="Warning"),
            event({"s": 500}),
        ],
    )
    site.build()
    for query, rows in {
        'SELECT data.pod["app.name"] FROM events WHERE data.id = 9007199254740993': [("cart",)],
        'SELECT sum(data.S), sum(data.m.k), max(data.ms), sum(data.order["é"]) FROM events': [(1, 3, 10, 1)],
        "SELECT data.s, count(*) FROM events GROUP BY data.s ORDER BY data.s": [
            ("500", 2),
            ("1000", 1),
            ("timeout", 1),
        ],
        "SELECT data.s, count(*) FROM events GROUP BY 1 HAVING data.s > 600 ORDER BY 1": [("1000", 1)],
        "SELECT data.s AS s, count(*) FROM events GROUP BY ALL ORDER BY s LIMIT 1": [("500", 2)],
        "SELECT DISTINCT data.s FROM events ORDER BY 1 LIMIT 1": [("500",)],
        "SELECT count(*) FROM events a JOIN events b ON a.data.s = b.data.s": [(6,)],
        "SELECT count(*) FROM events JOIN (VALUES (1000)) t(n) ON data.s = n": [(1,)],
        "WITH e AS (SELECT * FROM events) SELECT avg(e.data.ms) FROM e": [(9.5,)],
        "WITH data AS (SELECT data.s FROM events) SELECT count(*) FROM data WHERE data.s >= 500": [(3,)],
        "SELECT count(*) FROM events WHERE data.s IN (SELECT 500) AND data.s > (SELECT 1)": [(2,)],
        "SELECT count(*) FROM events a WHERE EXISTS (FROM events b WHERE b.data.ms > a.data.ms)": [(1,)],
        "SELECT count(*) FILTER (data.ok), count_if(data.ok) FROM events": [(1, 1)],
        "SELECT sum(data.ms) OVER (PARTITION BY data.s ORDER BY data.ms) AS n FROM events ORDER BY n LIMIT 1": [(9,)],
        "SELECT tag FROM events, unnest(data.tags) t(tag) ORDER BY 1": [("a",), ("b",)],
        "SELECT data.id FROM events UNION SELECT 1 ORDER BY data.id LIMIT 2": [(1,), (ID - 1,)],
        "CREATE TABLE t AS (SELECT 'é' e, data.m.k AS k FROM events); SELECT max(k) FROM t": [(3,)],
        "SELECT data.x, labels.y FROM (SELECT 1 x) data, (SELECT {'y': 2} AS labels), events LIMIT 1": [(1, 2)],
        "SELECT data.severity, data.s FROM events data WHERE data.ok": [("Warning", "timeout")],
        "SELECT count(*) FROM (PIVOT events ON severity USING count(*) GROUP BY team_id)": [(1,)],
        "SELECT count(*) FROM events WHERE severity >= 'Error'": [(2,)],
        "SELECT count(*) FROM events WHERE severity = 'ERROR' OR severity IN ('warn')": [(2,)],
        "SELECT sum(events) FROM severity_by_application WHERE severity BETWEEN 'info' AND 'ERROR'": [(3,)],
        "SELECT severity, count(*) FROM events GROUP BY ALL HAVING severity > 'warn' ORDER BY 1 LIMIT 1": [
            ("Error", 1)
        ],
        "SELECT hr, max(severity) AS worst FROM events GROUP BY ALL ORDER BY worst": [("08", "Critical")],
        "SELECT arg_max(data.s, severity) FROM events WHERE severity NOT IN (SELECT 'CRITICAL')": [("500",)],
        "SELECT min(severity), max(severity) FROM events": [("Info", "Critical")],
        "SELECT severity FROM events GROUP BY 1 ORDER BY 1 DESC LIMIT 2": [("Critical",), ("Error",)],
        "SELECT count(*) FROM (SELECT severity AS level FROM events) WHERE level < 'error'": [(2,)],
        "SELECT count(*) FROM (VALUES ('low'), ('high')) t(severity) WHERE severity > 'i'": [(1,)],
    }.items():
        assert answer(site, query)[0] == rows, query
    assert list(ask("sql", 'SELECT data.pod["app.name"], upper(data.s) FROM events')[0]) == [
        'data.pod["app.name"]',
        "upper(data.s)",
    ]
    for query, complaint in {
        "SELECT data.s FROM events a, events b": "Name one: a.data.s",
        "SELECT data.s FROM field_usage": "needs `events`",
        "SELECT data__m__k FROM events": "Write the path data.m.k",
        "FROM events WHERE severity > 'Fatal'": "has no rank",
    }.items():
        outcome = cli("sql", query)
        assert (outcome.code, complaint in outcome.err) == (1, True), outcome.err


def test_an_answer_says_what_it_leaves_out_and_no_more(site, cli):
    payloads = [{"s": 200, "n": 1, "duration": 1}] * 3 + [{"s": "timeout", "n": "2", "Duration": 5}]
    site.put("a", list(map(event, payloads)))
    site.build()
    assert answer(site, "SELECT sum(data__n), sum(data.n), count(data.s) FROM events") == ([(5, 5, 4)], [])
    assert answer(site, "SELECT data__s, data__s__string, data.duration, data.Duration FROM events")[1] == []
    assert "data__s leaves out 1 event where data.s is of another" in cli("sql", "SELECT data__s FROM events").err
    for item, words in {
        "avg(data.s)": "data.s is no number in 1 event",
        "sum(data__duration)": "leaves out data.Duration",
        "data.Duration": "leaves out data.duration",
        "data.duraton": "data.duraton matches no field. The nearest is data.duration.",
    }.items():
        (notice,) = answer(site, f"SELECT {item} FROM events")[1]
        assert words in notice
