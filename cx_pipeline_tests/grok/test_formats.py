"""Lines as today's software writes them, each with the format that is suggested and some of its fields."""

import re

import polars as pl
import pytest

from cx_pipeline.grok import Grok
from cx_pipeline.grok.athena import with_distinct_fields
from cx_pipeline.grok.formats import LOG_FORMATS, suggest

WHEN, ISO = "[28/Mar/2026:08:10:00 +0100]", "2026-03-28T08:10:00.123Z"
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def access(user="-", request="GET / HTTP/2.0", agent="curl/8"):
    return f'2001:db8::7 - {user} {WHEN} "{request}" 401 38 "-" "{agent}"'


def s3(who="-", request='"GET /a HTTP/1.1" 200 - 5 5 7 6', agent='"curl/8"', operation="REST.GET.OBJECT"):
    tail = "- aG9zdA== SigV4 TLS_AES_128_GCM_SHA256 AuthHeader b.s3.example TLSv1.3 - Yes"
    return f'0a1b b {WHEN} 192.0.2.1 {who} 3E57 {operation} a {request} "-" {agent} {tail}'


def alb(
    client="192.0.2.1:5", target="10.0.0.1:80 0.0 0.1 0.0 200 200", request="GET https://a:443/ HTTP/2.0", agent="c"
):
    rest = f'arn:tg "Root=1-a" "a.example" "-" 0 {ISO} "forward" "-" "-" "10.0.0.1:80" "200" "-" "-" TID_1'
    return f'h2 {ISO} app/lb/1 {client} {target} 34 366 "{request}" "{agent}" TLS_AES_128 TLSv1.3 {rest}'


CLOUDFRONT = (
    "2026-03-28 08:10:00 AMS1-C1 392 2001:db8::7 GET d1.example /a 000 - Mozilla/5.0%20(X11) a=1 - Error Zm9v== "
    "a.example https 23 0.001 - TLSv1.3 TLS_AES_128 Error HTTP/3.0 - - 11040 0.001 ClientCommError text/html - - -"
).replace(" ", "\t")

LINES = [
    ("combined_apache", access('""'), {"auth": '""'}),
    ("combined_apache", access(r"CORP\\ann"), {"auth": r"CORP\\ann"}),
    ("combined_apache", access("Ann van Lee"), {"auth": "Ann van Lee"}),
    ("combined_apache", access("josé+1@x"), {"auth": "josé+1@x"}),
    ("combined_apache", access(agent=r"a \"b\" c"), {"agent": r'"a \"b\" c"'}),
    ("combined_apache", access(request=r"\x16\x03\x01"), {"rawrequest": r"\x16\x03\x01"}),
    ("combined_apache", access(request=""), {"response": "401"}),
    ("nginx", access(request="GET / HTTP/3", agent=r"a \x22b") + ' "10.0.0.1, 10.0.0.2"', {"httpversion": "3"}),
    (
        "s3_access",
        s3("arn:aws:iam::cloudfront:user/An Identity E0"),
        {"requester": "arn:aws:iam::cloudfront:user/An Identity E0"},
    ),
    ("s3_access", s3(agent='"a "b" c d"'), {"agent": '"a "b" c d"', "version_id": None, "acl_required": "Yes"}),
    ("s3_access", s3("AmazonS3", '"-" - - - 5 - -', '"-"', "S3.EXPIRE.OBJECT"), {"response": None, "object_size": 5}),
    ("s3_access", s3(request="- 204 - - - - -", agent="-", operation="BATCH.DELETE.OBJECT"), {"response": 204}),
    ("alb", alb(), {"conn_trace_id": "TID_1", "backendport": 80}),
    ("alb", alb("2001:db8::7:443", agent='a "b" c d'), {"clientip": "2001:db8::7", "agent": 'a "b" c d'}),
    ("alb", alb("[2001:db8::7]:443"), {"clientport": 443}),
    ("alb", alb(target="- -1 -1 -1 400 -", request="- http://a:80- -"), {"backendip": None, "response": 400}),
    (
        "cloudfront",
        CLOUDFRONT,
        {"sc_status": 0, "x_edge_detailed_result_type": "ClientCommError", "sc_content_len": None},
    ),
    (
        "cloudfront",
        CLOUDFRONT.replace("text/html", "text/html; charset=utf-8"),
        {"sc_content_type": "text/html; charset=utf-8"},
    ),
    (
        "vpc_flow",
        "2 012345678901 eni-1 10.0.0.1 2001:db8::7 5 22 6 20 4249 1774685400 1774685460 ACCEPT OK",
        {"dstport": 22},
    ),
    (
        "vpc_flow",
        "2 unknown eni-1 - - - - - - - 1774685400 1774685460 - NODATA",
        {"bytes": None, "log_status": "NODATA"},
    ),
    ("spring_boot", f"{ISO}  INFO 1 --- [           main] a.B   : up", {"thread": "main", "application": None}),
    (
        "spring_boot",
        f"{ISO}  WARN 1 --- [shop] [nio-8080-exec-1] [{TRACE}-{SPAN}] a.B : x",
        {"application": "shop", "trace_id": TRACE},
    ),
    (
        "spring_boot",
        f"{ISO}  INFO 1 --- [nio-8080-exec-1] [{' ' * 49}] a.B : x",
        {"thread": "nio-8080-exec-1", "trace_id": None},
    ),
    (
        "spring_boot",
        f"{ISO} ERROR 1 --- [shop] [web] [   main] o.a.c.C.[.[/].[d] :",
        {"application_group": "web", "message": ""},
    ),
    (
        "spring_boot",
        f"2026-03-28 08:10:00.123  INFO [shop,{SPAN},{SPAN}] 1 --- [   main] a.B : x",
        {"pid": 1, "thread": "main"},
    ),
    ("java", "08:10:00.123 [pool-1 [a]] INFO  a.B -- started", {"thread": "pool-1 [a]", "logger": "a.B"}),
    ("java", f"2026-03-28 08:10:00,123 [INFO ] [  main] [{TRACE}] a.B$C:12 - x", {"context": TRACE, "line": 12}),
    (
        "catalina",
        "28-Mar-2026 08:10:00.123 FINE [main] a.Catalina.start Up in [9] ms",
        {"method": "start", "level": "FINE"},
    ),
    ("catalina", "28-Sept-2026 08:10:00.123 SEVERE [http-nio-80-exec-1] a.B.<init> x", {"class": "a.B"}),
    ("catalina", "Mar 28, 2026 8:10:00\u202fAM a.Catalina start", {"class": "a.Catalina"}),
    ("postgres", '2026-03-28 17:10:01.123 +09 [72] ERROR:  relation "t" does not exist', {"pid": 72, "level": "ERROR"}),
    (
        "postgres",
        "2026-03-28 09:10:01.123 CET [72] ann@shop STATEMENT:  SELECT 1",
        {"database": "shop", "message": "SELECT 1"},
    ),
    ("postgres", "2026-03-28 13:40:01 +0530 [72-1] [unknown]@[unknown] LOG:  x", {"user": "[unknown]"}),
    (
        "postgres",
        "2026-03-28 08:10:01 UTC:10.0.0.1(5432):ann@shop:[72]:FATAL:  no",
        {"client": "10.0.0.1", "user": "ann"},
    ),
    ("postgres", "2026-03-28 08:10:01 UTC::@:[72]:LOG:  checkpoint starting", {"client": None, "pid": 72}),
    ("redislog", "1:M 28 Mar 2026 08:10:00.123 * Ready", {"role": "M", "message": "Ready"}),
    ("redislog", "7:X 28 Mar 08:10:00.123 # +sdown master", {"pid": "7"}),
    ("redislog", "[7] 28 Mar 08:10:00.123 - 0 clients", {"role": None}),
    ("redismonlog", '1774685400.1 [0 [::1]:5000] "JSON.GET" "k"', {"client": "::1", "command": "JSON.GET"}),
    ("redismonlog", '1774685400.1 [0 lua] "set" "k" "v"', {"client": None}),
    ("redismonlog", '1774685400.1 [0 unix:/run/r.sock] "ping"', {"command": "ping"}),
    ("level_log", "2026-03-28T17:10:00+09 WARN slow", {"timestamp": "2026-03-28T17:10:00+09"}),
]


def test_each_line_has_its_format_and_fields():
    for classification, line, fields in LINES:
        best = suggest(pl.Series([line]))[0]
        found = best.format.grok.match(line)
        assert (best.format.classification, {name: found[name] for name in fields}) == (classification, fields), line
        assert best.coverage > 0.9, line


@pytest.mark.parametrize(
    ("frame", "module", "class_name", "method"),
    [
        ("java.base/java.lang.Thread.run(Thread.java:840)", "java.base", "java.lang.Thread", "run"),
        ("java.base@21.0.1/a.B.c(Native Method)", "java.base@21.0.1", "a.B", "c"),
        ("app//a.B.lambda$go$0(B.java:1) ~[a.jar:1.0]", "app", "a.B", "lambda$go$0"),
        ("loader/shop@1.0/a.B.c(Unknown Source)", "loader/shop@1.0", "a.B", "c"),
        ("a.B$$Lambda/0x00007f.run(Unknown Source)", None, "a.B$$Lambda/0x00007f", "run"),
        ("a.BKt.box-impl(B.kt:3)", None, "a.BKt", "box-impl"),
    ],
)
def test_stack_frames(frame, module, class_name, method):
    found = Grok("%{JAVASTACKTRACEPART}").match(f"\tat {frame}")
    assert (found["module"], found["class"], found["method"]) == (module, class_name, method)


def test_time_zones():
    zones = [
        "UTC",
        "GMT",
        "CET",
        "CEST",
        "EEST",
        "BST",
        "IST",
        "JST",
        "MSK",
        "AEDT",
        "NZST",
        "AKDT",
        "HST",
        "+09",
        "-0330",
    ]
    assert Grok("^%{TZ:zone}$").parse(pl.Series([*zones, "GET"]))["zone"].to_list() == [*zones, None]


def test_a_prefix_is_not_taken_for_the_user():
    assert Grok("%{COMBINEDAPACHELOG}").match(f"Mar 28 web {access()}")["clientip"] == "2001:db8::7"


@pytest.mark.parametrize("pattern", [*(one.pattern for one in LOG_FORMATS), "%{HTTPD_ERRORLOG}|(?<pid>x)%{INT:pid_2}"])
def test_athena_gets_each_field_once_and_each_definition_in_brackets(pattern):
    exported = with_distinct_fields(Grok(pattern))
    assert len(exported.parsed.captures) == len(exported.fields) == len(Grok(pattern).parsed.captures)
    assert all(re.fullmatch(r"\S+ \(\?:.*\)", line) for line in exported.glue_custom_patterns.splitlines())


def test_a_later_alternative_fills_fields_of_its_own():
    found = with_distinct_fields(Grok("%{JAVALOG}")).match("08:10:00 WARN [main] a.B - x")
    assert (found["level"], found["level_2"], found["message_2"]) == (None, "WARN", "x")
