import json
import random
import re
import shlex
import shutil
import subprocess
import sys
from urllib.parse import quote

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cx_pipeline.derived import search_index
from cx_pipeline.flatten import packing
from cx_pipeline.query.search import events, time_order
from cx_pipeline.query.search.tokens import Token
from cx_pipeline.query.spikes import command_for_errors
from cx_pipeline_tests.support.archives import HOUR, event, numbered

PAYLOADS = [
    {"msg": "Redis timeout", "http": {"status": 503, "path": "/api/orders"}, "kubernetes": {"pod_name": "cart-1"}},
    {
        "msg": "rediscover https://a.example/x",
        "http": {"status": "404"},
        "tags": ["a b", "c"],
        "at": "2026-01-02T00:00:00Z",
    },
    {"message": "first", "msg": "timeout of redis", "http": {"status": 200}, "balance": -1.5, "a.b": {"c/d": True}},
    {"items": [{"sku": "X-1", "n": 3}, {"sku": "Y-2"}], "m": {"k": "deep redis", "n": 7}, "tags": []},
    "plain redis text",
]
QUERIES = {
    "redis": "0234",
    "severity:ERROR AND redis*": "01",
    "timeout redis": "02",
    '"redis timeout"': "0",
    "“redis timeout”": "0",
    "redis -timeout": "34",
    "redis && !(timeout || plain)": "3",
    "NOT redis": "1",
    "*cover OR t?meout": "012",
    "*": "01234",
    "/red.s/ AND msg:/time.*/": "02",
    "http.status:404": "1",
    "data.http.status:(200 OR 5*)": "02",
    "http.status.numeric:[400 TO 503}": "1",
    "http_status: >=404": "01",
    "data__http__status:<404": "2",
    "balance:[-2 TO -1] balance:-1.5": "2",
    "http.path:/api/orders": "0",
    "http.path:/api/*": "0",
    "http:orders": "0",
    "msg:https://a.example/x": "1",
    "msg.keyword:Redis*": "0",
    'msg.keyword:"redis timeout"': "",
    "message:redis": "0",
    "pod:cart": "0",
    "a.b.c/d:true": "2",
    'data["a.b"]["c/d"]:true': "2",
    "items.sku:y-2 items.n:>2": "3",
    "items.sku:3": "",
    "m.k:redis AND m.n:[7 TO *]": "3",
    "tags:c": "1",
    "_exists_:tags": "13",
    "_exists_:m": "3",
    "NOT _exists_:http.status": "34",
    "at:[2026-01-01 TO 2026-01-02]": "1",
    f"timestamp:{{{HOUR}:01:00Z TO {HOUR}:03:00Z]": "23",
    "coralogix.metadata.severity:5": "01",
    "severity:[warn TO *]": "012",
    "applicationName:SHOP team_id:1 source_row:4": "4",
    "team_id:2": "",
}


@pytest.mark.parametrize("columns", [0, 100])
def test_queries(site, ask, cli, columns):
    site.configure(f"[fields]\nmax_columns = {columns}\nmaps = ['data.m']")
    severities = ["error", "5", "Warning", "Info", "Debug"]
    site.put("a", [event(one, severity=severities[n], timestamp=f"{HOUR}:0{n}:00") for n, one in enumerate(PAYLOADS)])
    site.build()
    queries = {query: rows for query, rows in QUERIES.items() if columns or "data__" not in query}
    assert {query: "".join(str(row["source_row"]) for row in ask("search", query)) for query in queries} == queries
    for query, told in {
        "htp.status:5": "Did you mean 'http.status'",
        "(redis": "Close each",
        'a "b': "Close each",
        "redis~2": "likeness",
        "[1 TO 2]": "needs a field",
        "severity:>loud": "no rank",
        "/(/": "regular expression",
        "(" * 400 + "a" + ")" * 400: "levels",
    }.items():
        outcome = cli("search", query)
        assert (outcome.code, told in outcome.err) == (1, True), query
    pointed = cli("find", "severity:ERROR AND redis*")
    assert (pointed.code, "cx-pipeline search 'severity:ERROR AND redis*'" in pointed.err) == (1, True)


WORDS = ["ann", "Bob", "10.1.1.1", "10.1.1.14", "4bf92f3577b34da6", "x_ann", "café", "77", "v1.5"]


def holds(value, word, flags):
    if isinstance(value, dict | list):
        return any(holds(one, word, flags) for one in (value.values() if isinstance(value, dict) else value))
    start, end = (r"(?<!\d\.)" * word[0].isdigit(), r"(?!\.\d)" * word[-1].isdigit())
    return bool(re.search(rf"(?<!\w){start}{re.escape(word)}{end}(?!\w)", str(value), flags))


def random_query(chance, depth=0):
    """Its text, and the same test in Python."""
    if depth < 2 and chance.random() < 0.6:
        (a, test_a), (b, test_b) = random_query(chance, depth + 1), random_query(chance, depth + 1)
        return chance.choice(
            [
                (f"({a} AND {b})", lambda data: test_a(data) and test_b(data)),
                (f"({a} OR {b})", lambda data: test_a(data) or test_b(data)),
                (f"({a} AND NOT {b})", lambda data: test_a(data) and not test_b(data)),
            ]
        )
    word, key = chance.choice(WORDS), chance.choice([None, "p", "m"])
    return f"{key}:{word}" if key else word, lambda data: holds(data.get(key, "") if key else data, word, re.I)


@pytest.mark.parametrize("seed", range(2))
def test_the_index_and_a_plain_scan_give_the_same_events(site, ask, monkeypatch, seed):
    monkeypatch.setattr(packing, "_ROW_GROUP_ROWS", 3)
    monkeypatch.setattr(time_order, "_MEMORY_BYTES", 2000 if seed else 10**9)
    monkeypatch.setattr(search_index, "_MOST_SHARE", 1)
    site.configure("[fields]\nmaps = ['data.m']")
    chance, payloads = random.Random(seed), {}

    def value(words):
        text = chance.choice([" ", "\n", "=", "/", '"']).join(chance.choices(words, k=2))
        return chance.choice([text, text, [text], [{"k": text}], 77, [77]])

    for file in range(6):
        words, hour = chance.sample(WORDS, 2), f"2026-03-28T0{file // 2}"
        times = [
            f"2026-03-28T0{chance.choice([file // 2] * 5 + [1])}:{n:02}:{file:02}Z" for n in chance.sample(range(60), 8)
        ]
        payloads |= {time: {"p": value(words), "q": value(words), "m": {"k": value(words)}} for time in times}
        site.put(str(file), [event(payloads[time], timestamp=time, logid="") for time in times], hour=hour)
        site.build(hour)
    tests = {("find", word): lambda data, word=word: holds(data, word, 0) for word in WORDS}
    tests |= {("search", query): test for query, test in (random_query(chance) for _ in range(12))}
    expected = {command: [time for time in sorted(payloads) if test(payloads[time])] for command, test in tests.items()}
    opened, open_file = [], events.stored_row_groups
    monkeypatch.setattr(events, "stored_row_groups", lambda *given: opened.append(given) or open_file(*given))

    def found():
        opened.clear()
        assert {command: [row["timestamp"] for row in ask(*command)] for command in tests} == expected
        assert [row["timestamp"] for row in ask("find", "77", "--limit", 5)] == expected["find", "77"][:5]
        return len(opened)

    with_index = found()
    shutil.rmtree(site.lake.url_of("search_index"))
    assert with_index < found()


@settings(max_examples=300)
@given(
    st.text("aks1.%\\n[m_ é\u212a", min_size=1, max_size=11).filter(str.strip),
    st.lists(st.sampled_from(["", " ", "1", ".", "\n", "\x1b[31m", "\x1b[m", "%", "\\", "東"]), min_size=2, max_size=2),
    st.lists(
        st.sampled_from([json.dumps, quote, lambda text: quote(text).replace("a", "%61").replace(".", "%2e")]),
        max_size=3,
    ),
    st.sampled_from(["string", "json"]),
    st.sampled_from([str, str.upper, lambda text: text.replace("s", "\u017f").replace("\u212a", "k")]),
)
def test_the_index_never_lacks_a_token_that_is_there(token, around, encodings, kind, respell):
    text = respell(token).join(around)
    for encode in [*encodings, lambda text: json.dumps(text, ensure_ascii=False)] if kind == "json" else encodings:
        text = encode(text)
    stored, texts = np.zeros(64, np.uint64), [text]
    if pl.Series(texts).str.contains(search_index._HIDES_A_LETTER)[0]:
        texts += search_index._spellings(text)
    search_index._add(search_index._as_words(texts), "", stored)
    for term in Token(token, ignore_case=True), Token(f"{token[:-1]}*", ignore_case=True, wildcards=[len(token) - 1]):
        search_index._add(search_index._as_words([term.words]), "", wanted := np.zeros(64, np.uint64))
        assert not (term.in_column(pl.Series([text]), kind)[0] and (wanted & ~stored).any())


def test_a_late_file_adds_only_its_own_filter_and_erasure_replaces_one(any_site, ask, cli):
    def filters():
        return {file.key for file in any_site.lake.files("search_index/team_id=1")}

    any_site.put("a", numbered(range(3)))
    any_site.build()
    first = filters()
    any_site.put("b", [event({"who": "ann"}), event({"who": "bob"}, logid="2")])
    any_site.flatten()
    assert len(ask("find", "ann")) == 1
    any_site.build()
    [late] = filters() - first
    assert cli("erase", "--token", "ann", "--yes").code == 0
    assert (len(filters()), first < filters(), late in filters()) == (2, True, False)
    any_site.lake.delete(filters())
    assert [len(ask("find", name)) for name in ("ann", "bob")] == [0, 1]


def test_context_follows_a_field_across_hours(site, ask, cli):
    for hour, numbers in ("07", range(4)), ("08", range(4, 12)):
        rows = [
            event(
                {"n": n, "msg": "boom" * (n in (4, 6)), "kubernetes": {"pod_name": "ab"[n % 2]}},
                timestamp=f"2026-03-28T{hour}:{n:02}:00",
            )
            for n in numbers
        ]
        site.put("a", rows, hour=f"2026-03-28T{hour}")
        site.put("a", [event({"n": 99, "kubernetes": {"pod_name": "a"}})], hour=f"2026-03-28T{hour}", team="2")
        site.flatten(f"2026-03-28T{hour}")

    def around(*arguments):
        return " ".join(f"{row['data']['n']:.0f}{'!' * row['match']}" for row in ask(*arguments))

    assert around("find", "boom", "--context", 1, "--by", "pod") == "2 4! 6! 8"
    assert around("search", "n:4", "-C", 2, "--by", "kubernetes.pod_name", "--from", HOUR) == "0 2 4! 6 8"
    assert around("find", "boom", "-C", 2, "--limit", 1) == "2 3 4! 5 6!"
    assert "Did you mean 'pod'" in cli("find", "nothing", "-C", 1, "--by", "pood").err


def test_a_range_of_minutes_cuts_every_reader(site, ask, cli):
    site.put("a", [event({"n": n}, timestamp=f"{HOUR}:0{n}:00") for n in range(5)])
    site.build()
    start, end = "2026-03-28T10:01:00+02:00", f"{HOUR}:03:00.000000Z"
    asked = "--from", start, "--to", end
    assert [row["data"]["n"] for row in ask("find", "shop", *asked)] == [1, 2, 3]
    assert ask("sql", "SELECT count(*) AS n FROM events", *asked) == [{"n": 3}]
    assert len(site.read("events", start, end)) == 3
    assert cli("erase", "--token", "shop", "--yes", *asked).code == 0
    assert site.numbers() == [0, 4]


def test_the_command_of_a_spike_finds_its_application_whatever_the_name(site, cli):
    names = [None, "", "a", "a b", "a  b", 'it\'s "$(x)" \\', "שלום*", "a\n\u202e/"]
    site.put("a", [event({}, name, severity="Critical") for name in names])
    site.flatten()
    for name in names:
        found = cli(*shlex.split(command_for_errors("1", name, HOUR))[1:]).out.splitlines()
        assert [json.loads(line)["applicationname"] for line in found] == [name]


def test_a_closed_pipe_ends_a_search_quietly(site):
    site.put("a", numbered(range(3000)))
    site.flatten()
    command = [sys.executable, "-c", "from cx_pipeline.cli.app import main; main()", "search", "shop"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as search:
        assert json.loads(search.stdout.readline())["source_row"] == 0
        search.stdout.close()
        assert b"Error" not in search.stderr.read()
