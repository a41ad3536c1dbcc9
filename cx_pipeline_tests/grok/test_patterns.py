"""The patterns that ship."""

import ipaddress
import json
import random

import polars as pl
import pytest

from cx_pipeline.grok import Grok, GrokError
from cx_pipeline.grok.formats import LOG_FORMATS, suggest
from cx_pipeline.grok.library import built_in_patterns, glue_patterns, read_definitions
from cx_pipeline.grok.parser import parse_pattern
from cx_pipeline_tests.conftest import SHARED_DATA, needs_shared_data
from cx_pipeline_tests.grok.samples import ACCESS_LINE, captures
from cx_pipeline_tests.grok.test_formats import LINES

COMMON = '::1 - ann [02/May/2026:14:03:09 +0000] "GET / HTTP/1.0" 304 -'
GLUE_EXAMPLES = [
    ("USERNAME USER", "a.b_c-1", "a b"),
    ("INT", "-12", "1.5"),
    ("BASE10NUM NUMBER", "-1.5", "1."),
    ("BASE16NUM", "0x1F", "0xg"),
    ("BASE16FLOAT", "0x1F.8", "1.2.3"),
    ("BOOLEAN", "True", "yes"),
    ("POSINT", "10", "0"),
    ("NONNEGINT", "0", "-1"),
    ("WORD", "a_1", "a-1"),
    ("NOTSPACE", "é/1", "a b"),
    ("SPACE", " \t", "a"),
    ("DATA GREEDYDATA", "a\nb", None),
    ("QUOTEDSTRING QS", r'"a \" b"', '"a" b"'),
    ("UUID", "0a1b2c3d-0000-4000-8000-00000000beef", "0a1b2c3d-0000"),
    ("MAC COMMONMAC", "0a:1B:2c:3d:4e:5f", "0a:1b:2c:3d:4e"),
    ("WINDOWSMAC", "0A-1B-2C-3D-4E-5F", "0a:1b:2c:3d:4e:5f"),
    ("CISCOMAC", "0a1b.2c3d.4e5f", "0a1b.2c3d"),
    ("IPV6 IP IPORHOST SYSLOGHOST", "fe80::1%eth0", "1::2::3"),
    ("IPV4", "255.0.10.199", "256.0.0.1"),
    ("HOSTNAME HOST", "web_1.example.org.", "-a"),
    ("HOSTPORT URIHOST", "db:5432", "db:0"),
    ("PATH UNIXPATH", r"/srv/my\ files/ü+1", "srv"),
    ("TTY", "/dev/pts/3", "/dev/null"),
    ("WINPATH", r"D:\My files\a.txt", "D:"),
    ("URIPROTO", "git+ssh", "1a"),
    ("URIPATH", "/a/b;c=1", "/a?b"),
    ("URIPARAM", "?a[]=1&b=2", "a=1"),
    ("URIPATHPARAM", "/a?b=1", "?b=1"),
    ("URI", "https://u:p@example.org:8443/a?b=1", "example.org/a"),
    ("MONTH", "September", "Septic"),
    ("MONTHNUM", "9", "13"),
    ("MONTHNUM2", "09", "9"),
    ("MONTHDAY", "31", "32"),
    ("DAY", "Wednesday", "Wedday"),
    ("YEAR", "2026", "202"),
    ("HOUR", "23", "24"),
    ("MINUTE", "59", "5"),
    ("SECOND ISO8601_SECOND", "60.25", "61"),
    ("TIME", "9:05:07,123", "9:05"),
    ("DATE_US", "05/14/2026", "14/05/2026"),
    ("DATE_EU", "14.05.2026", "05.14.2026"),
    ("DATESTAMP_US", "05/14/26 10:00:00", "05/14/26"),
    ("DATESTAMP_EU", "14.05.26-10:00:00", "14.05.26"),
    ("ISO8601_TIMEZONE", "+05:30", "05:30"),
    ("TIMESTAMP_ISO8601", "2026-05-14T10:00:00.5Z", "2026-05-14"),
    ("TZ", "PDT", "XYZ"),
    ("DATESTAMP_RFC822", "Thu May 14 2026 10:00:00 UTC", "Thu May 14"),
    ("DATESTAMP_RFC2822", "Thu, 14 May 2026 10:00:00 +0200", "Thu 14 May 2026"),
    ("DATESTAMP_OTHER", "Thu May 14 10:00:00 EST 2026", "Thu May 14 10:00:00 2026"),
    ("DATESTAMP_EVENTLOG", "20260514100000", "2026051410000000"),
    ("CISCOTIMESTAMP SYSLOGTIMESTAMP", "May  4 10:00:00", "May 10:00:00"),
    ("PROG", "postfix/smtpd", "a[1]"),
    ("SYSLOGPROG", "sshd[12]", "sshd[]"),
    ("SYSLOGFACILITY", "<4.6>", "<4>"),
    ("HTTPDATE", "02/May/2026:14:03:09 -0700", "02/05/2026:14:03:09 -0700"),
    ("SYSLOGBASE", "May 14 10:00:00 box sshd[12]:", "May 14 10:00:00 box"),
    ("MESSAGESLOG", "May 14 10:00:00 box kernel: up", "kernel: up"),
    ("COMMONAPACHELOG COMMONAPACHELOG_DATATYPED", COMMON, COMMON[:-2]),
    ("COMBINEDAPACHELOG", COMMON + ' "-" "curl"', COMMON),
    ("LOGLEVEL", "Warning", "loud"),
]


def test_glue_has_74_names_and_each_has_an_example():
    assert sorted(" ".join(names for names, _, _ in GLUE_EXAMPLES).split()) == sorted(glue_patterns())
    assert len(glue_patterns()) == 74


@pytest.mark.parametrize(("names", "good", "bad"), GLUE_EXAMPLES)
def test_glue_names(names, good, bad):
    for name in names.split():
        assert Grok(rf"\A%{{{name}:it}}\z").parse(pl.Series([good, bad]))["it"].to_list() == [good, None]


def test_every_name_compiles_and_can_be_handed_to_glue():
    for name in built_in_patterns():
        given = read_definitions(Grok(f"%{{{name}}}").glue_custom_patterns)
        assert bool(given) == (name not in glue_patterns())
        parse_pattern(f"%{{{name}}}", dict.fromkeys(glue_patterns(), "x") | given)


def test_ipv6_addresses_are_taken_whole():
    choose = random.Random(5)
    numbers = (sum(choose.choice([0, 0, 1, 0x255, 0xFFFF]) << 16 * group for group in range(8)) for _ in range(500))
    addresses = [text for address in map(ipaddress.IPv6Address, numbers) for text in (str(address), address.exploded)]
    addresses += ["::", "::ffff:10.0.0.255", "64:ff9b::1.2.3.4", "0:0:0:0:0:ffff:1.2.3.4"]
    assert Grok("%{IPORHOST:x}").parse(pl.Series(addresses))["x"].to_list() == addresses


HAPROXY = "10.0.0.9:4711 [02/May/2026:14:03:09.633] www app/a1"
HAPROXY_HTTP = f'{HAPROXY} 1/0/2/30/33 200 512 - - ---- 4/4/1/1/0 0/0 "GET /a HTTP/1.1"'
BALANCED = '2026-05-02T14:03:09.1Z lb 10.0.0.9:4711 - -1 -1 0.25 503 - 34 366 "GET http://example.org:80/a HTTP/1.1"'
FORMAT_EXAMPLES = [
    ("nginx", ACCESS_LINE, {"response": 200, "bytes": 512, "agent": "probe/1.0", "forwarded_for": "-"}),
    ("combined_apache", ACCESS_LINE.removesuffix(' "-"'), {"response": "200", "agent": '"probe/1.0"'}),
    ("apache", COMMON, {"clientip": "::1", "auth": "ann", "bytes": "-"}),
    ("apache_error", "[Sat May 02 14:03:09.1 2026] [ssl:warn] [pid 7] AH01909: no name", {"errorcode": "AH01909"}),
    ("nginx_error", "2026/05/02 14:03:09 [error] 7#7: *31 timed out", {"connection": 31, "message": "timed out"}),
    ("elb", BALANCED, {"response": 503, "response_processing_time": 0.25, "path": "/a"}),
    ("alb", f'h2 {BALANCED} "curl/8" - - arn:tg "Root=1-a"', {"type": "h2", "bytes": 366, "trace_id": "Root=1-a"}),
    (
        "s3_access",
        'ab12 logs [02/May/2026:14:03:09 +0000] 10.0.0.9 - R1 REST.GET.OBJECT a.gz "GET /a.gz HTTP/1.1" 200 - 9 9 4 3 '
        '"-" "boto" -',
        {"key": "a.gz", "object_size": 9},
    ),
    ("haproxy_http", HAPROXY_HTTP, {"haproxy_milliseconds": "633", "http_request": "/a"}),
    ("haproxy_http", f"May  2 14:03:09 lb haproxy[7]: {HAPROXY_HTTP}", {"syslog_server": "lb", "server_name": "a1"}),
    ("haproxy_tcp", f"May  2 14:03:09 lb haproxy[7]: {HAPROXY} 0/1/50 512 -- 1/1/1/1/0 0/0", {"time_duration": "50"}),
    ("squid", "1777730589.1  12 10.0.0.9 TCP_HIT/200 9 GET http://a/ - NONE/- text/css", {"cache_result": "TCP_HIT"}),
    ("ruby_logger", "W, [2026-05-02T14:03:09.1 #7]  WARN -- shop: slow", {"progname": "shop"}),
    ("redismonlog", '1777730589.1 [0 10.0.0.9:4711] "get" "k"', {"command": "get", "params": '"k"'}),
    ("redislog", "[7] 02 May 14:03:09.120 * Ready", {"message": "Ready"}),
    ("spring_boot", "2026-05-02 14:03:09.120  INFO 7 --- [   main] c.e.Shop   : Up", {"thread": "main", "pid": 7}),
    ("tomcat", "2026-05-02 14:03:09,120 +0200 | INFO | org.shop.Cart - full", {"class": "org.shop.Cart"}),
    ("catalina", "May 02, 2026 2:03:09 PM org.shop.Cart start", {"logmessage": "start"}),
    ("java", "2026-05-02 14:03:09,120 ERROR [pool-1] org.shop.Cart - full", {"thread": "pool-1", "message": "full"}),
    ("java", "14:03:09.120 [main] WARN  org.shop.Cart:42 - full", {"level": "WARN", "line": 42}),
    ("python", "WARNING:shop.cart:full: yes", {"logger": "shop.cart", "message": "full: yes"}),
    ("python", "2026-05-02 14:03:09,120 - shop - INFO - up", {"logger": "shop", "level": "INFO"}),
    ("syslog_rfc5424", '<14>1 2026-05-02T14:03:09Z box app 7 - [a b="\\]"] up', {"syslog5424_sd": '[a b="\\]"]'}),
    ("cron", "May  2 14:03:09 box CRON[7]: (ann) CMD (make)", {"user": "ann", "message": "make"}),
    ("level_log", "2026-05-02T14:03:09Z ERROR db: gone", {"level": "ERROR", "message": "db: gone"}),
    ("syslog", "<38>May  2 14:03:09 box sshd[7]: hello", {"pri": 38, "program": "sshd", "message": "hello"}),
]


@pytest.mark.parametrize(("classification", "line", "some_captures"), FORMAT_EXAMPLES)
def test_each_format_is_suggested_first_for_its_lines(classification, line, some_captures):
    best = suggest(pl.Series([line, json.dumps({"log": line})]))[0]
    assert (best.format.classification, best.match_rate, best.coverage) == (classification, 0.5, 1)
    assert captures(best.format.grok, line).items() >= some_captures.items()


def test_each_format_has_an_example():
    assert {example[0] for example in FORMAT_EXAMPLES + LINES} == {known.classification for known in LOG_FORMATS}


NEWER_FIELDS = {"host_id", "signature_version", "cipher_suite", "authentication_type", "host_header", "tls_version"}
"""What S3 has added to its lines since Logstash's pattern was written."""


@needs_shared_data
def test_logstash_conformance():
    checked = 0
    for case in map(json.loads, (SHARED_DATA / "grok" / "grok_cases.jsonl").read_bytes().splitlines()):
        try:
            found = Grok(case["pattern"]).extract(pl.Series([case["line"]]))
        except GrokError as error:
            if "no pattern is named" in str(error):
                continue
            raise
        if "\t" in (case["expected"] or {}).get("time_taken", ""):  # Logstash misreads today's CloudFront lines
            continue
        texts = {column.name: column[0] for column in found.texts if column[0] and column.name not in NEWER_FIELDS}
        assert (texts if found.matched[0] else None) == case["expected"], case["line"]
        checked += 1
    assert checked == 173
