"""Whatever Polars decides is what the `regex` module makes of the pattern as it was written."""

import random

import polars as pl
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from cx_pipeline.grok import Grok
from cx_pipeline.grok.engines import BacktrackingEngine
from cx_pipeline_tests.grok.samples import ACCESS_LINE


def random_lines(pieces, count, longest):
    choose = random.Random(7)
    return ["".join(choose.choices(pieces, k=choose.randrange(longest + 1))) for _ in range(count)]


SHORT_LINES = random_lines("aaabb11 .é\n", 150, 7)
ATOMS = st.sampled_from(["a", "b", "1", " ", r"\.", "é", ".", "[ab]", "[^a]", "[^ ]", r"\d", "ab", "a "])
ANCHORS = st.sampled_from(["^", "$", r"\b", r"\B", r"\A", r"\z"])
QUANTIFIERS = st.sampled_from(["*", "+", "?", "*?", "+?", "??", "{1,2}", "{2}", "*+", "++"])
OPENINGS = st.sampled_from(["(?<N>", "(?<N>", "(?<N>", "(?>", "(?=", "(?!", "(?<=", "(?<!"])


def compound(parts):
    return st.one_of(
        st.lists(parts, min_size=2, max_size=4).map("".join),
        st.builds("(?:{}|{})".format, parts, parts),
        st.builds("(?:{}){}".format, parts, QUANTIFIERS),
        st.builds("{}{})".format, OPENINGS, parts),
    )


PARTS = st.recursive(ATOMS | st.builds("{}{}".format, ATOMS, QUANTIFIERS) | ANCHORS, compound, max_leaves=6)


@settings(max_examples=400)
@given(st.lists(PARTS, min_size=1, max_size=4))
def test_any_expression_gives_what_the_regex_module_gives(parts):
    numbers = iter(range(100))
    pattern = regex.sub("<N>", lambda _: f"<n{next(numbers)}>", f"(?<whole>{''.join(parts)})")
    grok, oracle = Grok(pattern), regex.compile(pattern, regex.DOTALL | regex.MULTILINE)
    expected = [(oracle.search(line) or dict.fromkeys(grok.fields)) for line in SHORT_LINES]
    assert grok.parse(pl.Series(SHORT_LINES)).rows() == [tuple(row[name] for name in grok.fields) for row in expected]


WORD_LINES = random_lines(
    ["1", "25", "255", "6", "0", ".", ".", "10.0.0.", "1.2.3.4", " ", " ", "-", "+", ":", "::", "10:20:", "f", "0x",
     "host", '"', "\\", "/", "é", " ms"],
    1500,
    8,
)  # fmt: skip


@pytest.mark.parametrize("name", ["IPV4", "IP", "IPORHOST", "NUMBER", "BASE16NUM", "BASE16FLOAT", "TIME", "QS"])
@pytest.mark.parametrize(
    "context", ["@", "^@ ", "%{GREEDYDATA:a}@", "%{DATA:a} @ ms", r"@\.%{INT:b}", "(?:@ )+", "^%{NOTSPACE:b} @$"]
)
def test_built_in_names_keep_their_look_around(name, context):
    grok = Grok(context.replace("@", f"%{{{name}:x}}"))
    labels = [capture.label for capture in grok.parsed.captures]
    expected = BacktrackingEngine(grok.parsed.root, labels).search(pl.Series(WORD_LINES))
    assert grok.parse(pl.Series(WORD_LINES)).rows() == expected.select(labels).rows()


def test_damaged_access_lines_give_the_same_either_way():
    choose = random.Random(3)
    cuts = (sorted(choose.sample(range(len(ACCESS_LINE)), 2)) for _ in range(1000))
    lines = [
        ACCESS_LINE[:start] + choose.choice(["", " ", '"', "1", "] ", ACCESS_LINE]) + ACCESS_LINE[min(end, start + 2) :]
        for start, end in cuts
    ]
    grok = Grok("%{COMBINEDAPACHELOG}")
    assert grok.parse(pl.Series(lines)).to_dicts() == [grok.match(line) or dict.fromkeys(grok.fields) for line in lines]


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        ("%{COMBINEDAPACHELOG}", f"web-1 | {ACCESS_LINE}"),
        ("%{NGINXACCESS}", ACCESS_LINE),
        ("%{IPV4:x}", "from 10.0.0.255"),
        (r"(?<=id=)(?<x>(?>\d+))(?!\.)", "é id=12"),
    ],
)
def test_ordinary_lines_never_leave_polars(pattern, line, monkeypatch):
    monkeypatch.delattr(BacktrackingEngine, "search")
    assert Grok(pattern).extract(pl.Series([line, "other", None])).matched.to_list() == [True, False, False]
