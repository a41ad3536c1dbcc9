"""`cx-pipeline grok test` and `grok suggest`."""

import gzip
import io
import json
import sys
from pathlib import Path

import pytest

from cx_pipeline.grok import engines
from cx_pipeline.storage import open_store
from cx_pipeline_tests.grok.samples import ACCESS_LINE, DATED_LINE


def test_a_miss_shows_every_fault(cli):
    pattern = "%{LOGLEVEL:log} %{DATE_US:date} %{USERID:user:string} %{MESSAGE:comment:string}"
    custom = ["--custom", "USERID [A-Z]{4}-[0-9]{5}", "--custom", r"MESSAGE \”.\”"]
    outcome = cli("grok", "test", pattern, "--line", DATED_LINE, *custom)
    assert outcome.code == 1
    assert outcome.out.splitlines() == [
        "Line 1 does not match: `%{DATE_US:date}` fails at column 7.",
        "  after:  `DEBUG `",
        "  found:  `2026-05-14 QWERT-40213 “ALL IS WELL”`",
        "  %{DATE_US:date} alone matches only `6-05-14`, which cuts a word.",
        "  %{USERID:user:string} alone matches only `WERT-40213`, which cuts a word.",
        "  %{MESSAGE:comment:string} alone matches nothing from there on.",
        "",
        "Matched 0 of 1 lines (0%).",
    ]


def test_the_corrected_pattern_gives_four_fields(cli):
    Path("mine").write_text(
        'DAY8601 %{YEAR}-%{MONTHNUM}-%{MONTHDAY}\nUSERID [A-Z]{5}-\\d{5}\nMESSAGE [“"].*[”"]', "utf-8"
    )
    pattern = "%{LOGLEVEL:log} %{DAY8601:date} %{USERID:user} %{MESSAGE:comment}"
    outcome = cli("grok", "test", pattern, "--line", DATED_LINE, "--custom-file", "mine", "--format", "json")
    expected = {"log": "DEBUG", "date": "2026-05-14", "user": "QWERT-40213", "comment": "“ALL IS WELL”"}
    assert (outcome.code, json.loads(outcome.out), outcome.err.strip()) == (0, expected, "Matched 1 of 1 lines (100%).")


@pytest.mark.parametrize(
    ("pattern", "line", "said"),
    [
        (
            "%{NGINXACCESS}",
            ACCESS_LINE.replace("200", "OK"),
            "`%{INT:response:int}` in %{NGINXACCESS} fails at column 67",
        ),
        ("%{INT:n} of %{INT}", "1 in 2", "` of ` fails at column 2"),
        ("%{INT:n}$", "1 ", "`$` fails at column 2"),
        ("a|b", "c", "`a|b` fails at column 1"),
        (r"(?<q>(?<x>a))\k<q>", "ab", r"`\k<q>` fails at column 2"),
        ("%{INT:n:byte}", "300", "Line 1: n is `300`, which does not fit the type byte"),
        ("%{INT}", "3", "Matched 1 of 1 lines"),
        (r"^(a|a)+\1$", "a" * 60 + "!", "Line 1 ran out of time"),
        (r"^(a|a)+$ ", "a" * 60 + "!", "Line 1 does not match, and the pattern backtracks"),
        ("%{INT:n}", "\x1b]x\x07", r"found:  `\x1b]x\x07"),
        ("%{GREEDYDATA:n}", "\x1b[2J", r"\x1b[2J"),
    ],
)
def test_explanations(cli, monkeypatch, pattern, line, said):
    monkeypatch.setattr(engines, "SECONDS_FOR_ONE_LINE", 0.05)
    assert said in cli("grok", "test", pattern, "--line", line).out


PLAIN = b"a;1\n\n  \nb;0.1\n?"


@pytest.mark.parametrize(
    "content",
    [PLAIN, b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r\n"), gzip.compress(PLAIN)],
    ids=["plain", "windows", "gzip"],
)
def test_files_and_stdin(cli, root, monkeypatch, content):
    open_store(root).write("sample", content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    for source in ([f"{root}/sample"], []):
        outcome = cli("grok", "test", "^%{DATA:k};%{GREEDYDATA:v:float}", *source, "--format", "csv")
        assert outcome.out == "k,v\na,1.0\nb,0.1\n"
        assert "Line 5 does not match" in outcome.err
        assert "Matched 2 of 3 lines (66.6%)." in outcome.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"\n\n", "no sample lines"),
        ("é".encode("utf-16"), "not UTF-8"),
        (gzip.compress(PLAIN, mtime=0)[:-9], "damaged gzip"),
    ],
)
def test_unreadable_samples(cli, content, message):
    if content:
        Path("sample").write_bytes(content)
    outcome = cli("grok", "test", "%{WORD:w}", "sample")
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


def test_suggest(cli):
    outcome = cli("grok", "suggest", "--line", ACCESS_LINE, "--line", "other", "--format", "csv")
    assert outcome.out.splitlines() == [
        "classification,match_rate,coverage,pattern",
        "nginx,0.5,1.0,%{NGINXACCESS}",
        "combined_apache,0.5,0.957,%{COMBINEDAPACHELOG}",
        "apache,0.5,0.785,%{COMMONAPACHELOG}",
    ]
    nothing = cli("grok", "suggest", "--line", "other")
    assert (nothing.code, nothing.out) == (1, "")
