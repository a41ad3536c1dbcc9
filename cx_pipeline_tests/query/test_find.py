import json
import random
from urllib.parse import quote

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cx_pipeline.query.search import events as find
from cx_pipeline.query.search.tokens import Token
from cx_pipeline_tests.support.archives import HOUR, event, numbered

KEYS = ["a", "A", "b.c", 'q"', "", "é", "1234567", "rebuilt"]
SCALARS = [0, -7, 2**53 + 1, 2**70, 0.1, 1e300, True, False, "", "5", 'x"\\\n', "✓"]


@pytest.mark.parametrize(
    ("token", "kind", "holding", "others"),
    [
        (
            "10.1.1.1",
            "string",
            ["10.1.1.1", "at 10.1.1.1:80", "from 10.1.1.1.", "\x1b[31m10.1.1.1", "ip%3D10.1.1.1", "从10.1.1.1来"],
            ["10.1.1.14", "110.1.1.1", "10.1.1.1.5", "9.10.1.1.1", "10x1x1x1", None],
        ),
        ("abc", "string", ["00-abc-01", "abcd abc", "x.abc"], ["abcd", "abc_d", "éabc", "ABC"]),
        ("/api (v2)", "string", ["host/api (v2)x"], ["/api v2"]),
        ("abc", "json", ['["x\\nabc"]', '[{"abc":1}]', '["x\\\\nabc"]'], ['["xnabc"]']),
        ("nabc", "json", ['["nabc"]'], ['["x\\nabc"]']),
        (
            "ann@x.io",
            "string",
            [
                r"to\nann@x.io",
                r"\u201cann\u0040x.io",
                r"\u001b[1mann@x.io",
                "%3dann%40x%2eio",
                "%61nn%2540x.io",
                r"\ud83d\tann@x.io",
            ],
            ["joann%40x.io", "%C3%A9ann@x.io", r"\u00e9ann@x.io", "ann%40x.iox", "ann%41x.io", "100% \\", None],
        ),
        (
            "é😀",
            "string",
            [r"\u00E9\uD83D\uDE00", r"\\u00e9\\ud83d\\ude00", "%c3%A9%f0%9f%98%80"],
            [r"é\ud83d", "é%f0"],
        ),
        ("a b", "string", ["?q=a+b", "q=x+a+b&y", "%22a+b", "a%20b"], ["a+b", "q=a%2Bb", "q=xa+b"]),
        ("a+b%41", "string", ["q=a+b%41", "q=a%2Bb%2541"], ["q=a+bA"]),
        ("10.1.1.1", "string", ["10%2E1%2E1%2E1"], ["10%2E1%2E1%2E1%2E5"]),
        ("é/" * 500, "string", ["%C3%A9%2F" * 500], ["%C3%A9%2F" * 499]),
        ('é"', "raw_data", ['{"a":"\\u00e9\\"', 'é"'], ["é"]),
        ("42", "long", [42], [420, None]),
        ("042", "long", [], [42]),
        ("42", "double", [42.0], [42.5]),
        (str(2**53 + 1), "double", [], [2.0**53]),
        ("1.50", "list<double>", [[1.0, 1.5]], [[], None, [1.0]]),
        ("abc", "list<string>", [["abc", "abc"]], [[], None, ["ab", "c"]]),
        ("true", "boolean", [True], [False]),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_whole_tokens(token, kind, holding, others):
    found = Token(token).in_column(pl.Series([*others, *holding]), kind)
    assert found.to_list() == [False] * len(others) + [True] * len(holding)


@settings(max_examples=60)
@given(
    st.text('aZ7é東😀 "\\/%+@.', min_size=1, max_size=6).filter(str.strip),
    st.lists(st.sampled_from([json.dumps, quote]), max_size=3),
    st.sampled_from(["string", "json"]),
    st.booleans(),
)
def test_a_token_is_found_under_any_encodings(token, encodings, kind, ignore_case):
    text = f"to\n{token.swapcase() if ignore_case else token}\tfrom"
    for encode in [*encodings, json.dumps] if kind == "json" else encodings:
        text = encode(text)
    assert Token(token, ignore_case=ignore_case).in_column(pl.Series([None, text]), kind).to_list() == [False, True]


def test_a_token_is_found_wherever_it_is_stored_in_time_order(any_site, ask):
    any_site.configure("[fields]\nmaps = ['data.m']")
    places = [{"s": "id 77"}, {"s": 77}, {"l": [77]}, {"j": [{"k": 77}]}, {"m": {"k": "\n77"}}, {"m": {"77": 1}}, "77!"]
    for team in "01":
        rows = [event(p, timestamp=f"{HOUR}:0{9 - n}:00") for n, p in enumerate(places) if n % 2 == int(team)]
        any_site.put("77", [*rows, event({"s": "177 7.77", "l": [777]})], team=team)
    any_site.put("b", [event({}, labels={"threadid": 77, "zone": "B"}, timestamp="never")])
    any_site.flatten()
    *found, last = ask("find", "77")
    assert [row["raw_data"] or row["data"] for row in found] == places[::-1]
    assert (last["timestamp"], last["labels"], last["metadata"]) == (
        None,
        {"applicationname": "shop", "threadid": "77", "zone": "B"},
        {"timestamp": "never", "severity": "Info", "priorityclass": "low", "logid": "id"},
    )
    assert [len(ask("find", *words)) for words in (["b"], ["b", "-i"], ["77", "--limit", "2"])] == [0, 1, 2]
    assert [row["data"] for row in ask("find", f"{HOUR}:09:00Z")] == places[:1]


def random_object(chance, depth=0):
    def value():
        if depth < 3 and chance.random() < 0.3:
            return random_object(chance, depth + 1)
        return chance.choices(SCALARS, k=chance.randrange(3)) if chance.random() < 0.25 else chance.choice(SCALARS)

    return {key: value() for key in chance.sample(KEYS, chance.randint(1, 3))}


@pytest.mark.parametrize(("seed", "columns"), [(1, 0), (2, 40), (3, 300)])
def test_any_payload_is_rebuilt_from_its_fields(site, ask, seed, columns):
    site.configure(f"[fields]\nmax_columns = {columns}")
    chance, payloads = random.Random(seed), []
    for name, rows in (("a", 5), ("b", 60)):  # the second file meets columns that the first has typed
        payloads += [random_object(chance) for _ in range(rows)]
        site.put(name, [event(payload) for payload in payloads[-rows:]])
        site.flatten()
    assert [row["data"] for row in ask("find", "shop")] == json.loads(json.dumps(payloads))


def test_find_starts_over_when_a_file_is_replaced_under_it(site, ask, monkeypatch):
    site.put("a", numbered([1]))
    site.flatten()
    row_groups = find.stored_row_groups

    def rebuild_first(*arguments):
        monkeypatch.setattr(find, "stored_row_groups", row_groups)
        site.put("a", numbered([2, 3]))
        site.flatten()
        return row_groups(*arguments)

    monkeypatch.setattr(find, "stored_row_groups", rebuild_first)
    assert [row["data"]["n"] for row in ask("find", "shop")] == [2, 3]
