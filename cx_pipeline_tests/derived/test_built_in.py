import dagster as dg
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cx_pipeline.defs import build_definitions
from cx_pipeline.derived.templates import readable, templates
from cx_pipeline.hours import parse_hour
from cx_pipeline.pipeline.build import build_periods
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.support.archives import HOUR, event
from cx_pipeline_tests.support.runs import materializations


def masked(message):
    return templates(readable(pl.Series([message], dtype=pl.String))).item()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("order 550123 could not be paid", "order <*> could not be paid"),
        ("no answer from 10.1.9.7:443 after 3.5s.", "no answer from <*> after <*>."),
        ("user_42 (ann.lee@example.com) owes -7", "<*> owes <*>"),
        ("pod cart-7d9f8-x2k4p of SKU-12", "pod <*> of <*>"),
        ("at 2026-03-28T08:50:57.946Z or 28/Mar/2022:08:50:57", "at <*> or <*>"),
        ("fe80::abcd:1 and aa:bb:cc:dd:ee:ff gave 0xDEADBEEF", "<*> and <*> gave <*>"),
        ("a bad facade in std::vector", "a bad facade in std::vector"),
        (" größe 5\nat 订单77失败 ", "größe <*> at 订单<*>失败"),
        ("\x1b[1;31mERROR\x1b[0m disk full", "ERROR disk full"),
        ('{"level": "error", "msg": "No route to 5"}', "No route to <*>"),
        ('{"path": "/a", "error": "timed out", "who": "ann"}', '{"path": <*>, "error": "timed out", "who": <*>}'),
        ("upstream answered HTTP 401 in 503 ms", "upstream answered HTTP 401 in <*>"),
        ('"GET /cart?who=ann&n=1 HTTP/1.1" 502 17', '"GET <*>" 502 <*>'),
        ("status=503 code: 404", "status=503 code: <*>"),
        ("status 200, returned 5000 rows", "status <*>, returned <*> rows"),
        ('msg="login refused" user=ann role="shop admin"', 'msg="login refused" user=<*> role=<*>'),
        ("Failed password for ann from mail.example.org", "Failed password for <*> from <*>"),
        ("no rights for user bob on 'orders'", "no rights for user <*> on <*>"),
        ("user not found", "user not found"),
        ("missed at Fri Mar 27 08:10:00 CEST 2026 and on April 1", "missed at <*> and on <*>"),
        (r"cannot open /etc/app/conf, C:\Temp\a or https://example.org/a", "cannot open <*> or <*>"),
        ("sent 1190 bytes (1.16 KB) to [1, 2, 3]", "sent <*> to [<*>]"),
        (
            "a.b.BadState: no\n\tat a.B.c(B.java:1)\nCaused by: a.Mid: x\n\t... 3 more\nCaused by: a.b.Root: 7 left",
            "a.b.BadState: no Caused by: a.b.Root: <*> left",
        ),
        (
            'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nValueError: no stock',
            "Traceback (most recent call last): ValueError: no stock",
        ),
        ("bad password: hunter", "bad password: [secret]"),
        ("x" * 400, "x" * 300),
        (None, None),
    ],
)
def test_templates(message, expected):
    assert masked(message) == expected


@given(
    st.one_of(
        st.integers(), st.uuids(), st.ip_addresses(v=4), st.binary(min_size=4, max_size=32).map(bytes.hex), st.dates()
    )
)
def test_a_value_never_makes_a_template_of_its_own(value):
    assert masked(f"lost id={value}, retrying") == "lost id=<*>, retrying"


def test_the_message_is_found_among_the_usual_names_or_set(site):
    payloads = [{"msg": "a 1"}, {"logRecord": {"body": "a 2"}}, "a 3", {"why": "b 4"}, {"message": "c", "log": "d"}]
    rows = [event(p, severity="warn", timestamp=f"{HOUR}:0{9 - n}:00", logid=str(n)) for n, p in enumerate(payloads)]
    site.put("a", [*rows, event({"msg": "fine"})])
    columns = ("template", "events", "example", "example_logid", "example_source_row")
    site.build()
    assert site.read("error_patterns").select(columns).rows() == [
        (None, 1, None, "3", 3),
        ("a <*>", 3, "a 3", "2", 2),
        ("c", 1, "c", "4", 4),
    ]
    site.configure("[error_patterns]\nmessage_fields = ['data.why']")
    site.build()
    assert site.read("error_patterns").select(columns[:2]).rows() == [(None, 3), ("a <*>", 1), ("b <*>", 1)]


def test_field_usage_counts_the_same_in_a_column_and_in_overflow(any_site):
    any_site.configure("[fields]\nmaps = ['data.m']")
    values = {"s": 'é"', "i": 1, "d": 1.5, "b": True, "l": ["a"], "j": [{}]}
    any_site.put("a", [event({"c": values, "m": values}), event({"c": {"l": []}}, None), event("plain", None)])
    any_site.build()
    usage = any_site.read("field_usage").select("applicationname", "path", "kind", "column", "events", "bytes")
    sizes = [("b", "boolean", 1), ("d", "double", 8), ("i", "long", 8), ("j", "json", 4), ("l", "list<string>", 5)]
    sizes.append(("s", "string", 3))
    assert usage.rows() == [
        (None, "data", "unparsed", "raw_data", 1, 5),
        (None, "data.c.l", "list<string>", "data__c__l", 1, 2),
        *(
            ("shop", f"data.c.{key}", kind.replace("long", "double"), f"data__c__{key}", 1, size)
            for key, kind, size in sizes
        ),
        *(("shop", f"data.m.{key}", kind, "overflow", 1, size) for key, kind, size in sizes),
    ]


def test_an_old_day_refreshes_by_itself_when_one_of_its_hours_does(site):
    definitions = build_definitions(site.settings)
    sensor, job = definitions.resolve_sensor_def("changed_days"), definitions.resolve_job_def("build_day")

    def build_hour_alone(name, rows, hour):
        site.put(name, rows, hour=hour)
        site.flatten(hour)
        list(build_periods(RunContext(site.settings), downstream_tables(site.settings)[:1], [parse_hour(hour)]))

    def refreshed_days():
        with dg.instance_for_test() as instance:
            context = dg.build_sensor_context(
                instance=instance, definitions=definitions, resources=definitions.resources
            )
            days = [request.partition_key for request in sensor.evaluate_tick(context).run_requests]
        for day in days:
            (made,) = materializations(job.execute_in_process(partition_key=day), "daily_summary")
            assert "| shop |" in made.metadata["preview"].value
            assert made.metadata["dagster/column_lineage"].value.deps_by_column["errors"]
        return days

    def summary():
        columns = ("applicationname", "events", "error_rate", "payload_bytes", "hours_with_events", "hours_covered")
        return site.read("daily_summary").select(columns).rows()

    build_hour_alone("a", [event("ab"), event("c", "cart")], "2023-01-05T00")
    build_hour_alone("a", [event("d", severity="Critical")], "2023-01-05T23")
    assert refreshed_days() == ["2023-01-05"]
    assert summary() == [("cart", 1, 0, 1, 1, 2), ("shop", 2, 0.5, 3, 2, 2)]
    assert refreshed_days() == []
    build_hour_alone("late", [event("e", "cart", severity="Error")], "2023-01-05T00")
    assert refreshed_days() == ["2023-01-05"]
    assert summary()[0] == ("cart", 2, 0.5, 2, 1, 2)
