"""The pattern language, its types and its limits."""

import polars as pl
import pytest

from cx_pipeline.grok import Grok, GrokError, engines
from cx_pipeline_tests.grok.samples import captures


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        # What dropping look-around would corrupt
        ("%{IPV4:x}", "10.0.0.255", {"x": "10.0.0.255"}),
        ("%{IPV4:x}", "1.2.3.456", None),
        ("%{GREEDYDATA:a}%{IPV4:x}", "from 192.168.1.1", {"a": "from ", "x": "192.168.1.1"}),
        ("%{GREEDYDATA:a}%{NUMBER:x}", "took 123", {"a": "took ", "x": "123"}),
        ("%{NUMBER:x} ms", "1.2.3 ms", None),
        (r"%{NUMBER:x}\.%{INT:y}", "1.5", None),
        ("%{TIME:x}", "10:20:60", {"x": "10:20:60"}),
        # References and groups
        ("%{WORD} %{INT:UNWANTED}", "a 1", {}),
        ("%{WORD:a-b} %{WORD:[c][d]} %{WORD:@e.f}", "x y z", {"a-b": "x", "[c][d]": "y", "@e.f": "z"}),
        ("%{WORD:matched} %{WORD:line} %{WORD:*}", "x y z", {"matched": "x", "line": "y", "*": "z"}),
        ("%{INT:n;long} %{NOTSPACE:d;date;HH:mm}", "1 10:20", {"n": 1, "d": "10:20"}),
        ("%{Size:n=%{NUMBER}|-} %{Pair:p=[a-z]{2}}", "- abc", {"n": "-", "p": "ab"}),
        (r"(?<a>\d)(?P<b>\d)(?'c'\d)(?<[d][e]:int>\d)", "1234", {"a": "1", "b": "2", "c": "3", "[d][e]": 4}),
        ("a=%{INT:n:int}|b=%{INT:n}", "b=2", {"n": 2}),
        ("%{INT:n} %{INT:n}", "1 2", {"n": "1"}),
        (r"(?=(?<all>.*))(?<head>\w)", "ab c", {"all": "ab c", "head": "a"}),
        (r"""(['"])(?<x>.*?)\1 (?<w>\w+) \k<w>""", """"it's" go go""", {"x": "it's", "w": "go"}),
        # Where Polars' own dialect differs
        (r"(?<never>a){0}(?<nor>[^\s\S])?(?<x>b)", "ab", {"x": "b"}),
        (r"[^\s\S](?<never>a)|(?<x>b)", "ab", {"x": "b"}),
        ("(?<x>(?:a{1,300}){1,300})b", "aab", {"x": "aa"}),
        ("a++a", "aaa", None),
        ("(?<x>a.?*)", "abc", {"x": "abc"}),
        (r"\<(?<x>\h+)\>\Z", "<1f>\n", {"x": "1f"}),
        (r"{(?<x>\”)} 5%{2}", "{”} 5%%", {"x": "”"}),
        (r"(?<x>\d+)", "٣12", {"x": "12"}),
        ("%{WORD:x}", "café", None),
        ("(?<x>[[[:alnum:]]_]+)", "-Čaj_中-", {"x": "Čaj_中"}),
        (r"(?<x>[a-z&&[^aeiou]]+)(?<y>[^[]+)(?<z>[]\w-.[]+)", "abce [a-.]", {"x": "bc", "y": "e ", "z": "[a-.]"}),
        (r"(?<x>\p{Greek}+)\P{L}\x41\u0042\x{43}\t", "αβ ABC\t", {"x": "αβ"}),
        (r"(?<x>\Q.*\E)\R", "a.*\r\n", {"x": ".*"}),
        ("(?m)^b(?<x>.*)", "a\nb\nc", {"x": "\nc"}),
        ("(?-s)(?<x>.*)", "a\nb", {"x": "a"}),
        ("(?i:é%{TZ:x}[^a])b", "Éutc-b", {"x": "utc"}),
        ("(?i)[^a]", "A", None),
        ("(?i:a)b", "AB", None),
        (r"(?x) (?<x> \d + ) \  b  # a comment", "12 b", {"x": "12"}),
        (r"(?<x>\p{L}{1,3000})", "1ab", {"x": "ab"}),  # too large for Polars
    ],
)
def test_captures(pattern, line, expected):
    assert captures(Grok(pattern), line) == expected


@pytest.mark.parametrize(
    ("glue_type", "dtype", "values"),
    [
        ("string", pl.String, {"007": "007", "": ""}),
        ("byte", pl.Int8, {"-128": -128, "128": None}),
        ("short", pl.Int16, {"+7": 7, "40000": None}),
        ("int", pl.Int32, {"007": 7, "2147483648": None, "1.5": None, "-": None, "": None}),
        ("long", pl.Int64, {"9007199254740993": 9007199254740993, "9" * 19: None}),
        ("float", pl.Float32, {"0.1": 0.1, "1e39": None}),
        ("double", pl.Float64, {".5": 0.5, "1e400": None, "NaN": None, "1,5": None}),
        ("boolean", pl.Boolean, {"TRUE": True, "false": False, "yes": None}),
    ],
)
def test_types(glue_type, dtype, values):
    grok = Grok(f"%{{GREEDYDATA:x:{glue_type}}}")
    assert grok.fields == {"x": glue_type}
    assert {text: grok.match(text)["x"] for text in values} == values
    assert grok.parse(pl.Series(list(values)))["x"].equals(pl.Series(list(values.values()), dtype=dtype))


def test_parse_gives_a_row_for_each_line():
    grok = Grok("%{WORD:w} %{INT:n:int}")
    assert grok.parse(pl.Series(["a 1", None, "?", "b 2"])).rows() == [("a", 1), (None, None), (None, None), ("b", 2)]
    assert grok.parse(pl.Series([])).schema == {"w": pl.String, "n": pl.Int32}
    assert Grok("%{WORD}").parse(pl.Series(["a", "b"])).shape == (2, 0)
    with pytest.raises(GrokError, match="holds Int64"):
        grok.parse(pl.Series([1]))


def test_custom_patterns_refer_to_each_other_and_override_built_ins():
    custom = "\ufeff# ids\r\n\r\n  ID\t%{PREFIX}-%{INT:n:int}\r\nPREFIX [A-Z]+\r\nINT \\d\\d\r\nUNUSED %{NOPE}"
    grok = Grok("%{WORD} %{ID:id}", custom)
    assert grok.match("x AB-123") == {"id": "AB-12", "n": 12}
    assert grok.glue_custom_patterns == "ID (?:%{PREFIX}-%{INT:n:int})\nPREFIX (?:[A-Z]+)\nINT (?:\\d\\d)"


DOUBLING = f"P0 (?#{'x' * 999})\n" + "\n".join(f"P{n + 1} %{{P{n}}}%{{P{n}}}" for n in range(30))


@pytest.mark.parametrize(
    ("pattern", "custom", "message"),
    [
        ("", "", "The pattern is empty"),
        ("a %{NUMBR:n}", "", r"character 3 .* no pattern is named NUMBR. Did you mean 'NUMBER'"),
        ("%{INT:n:lng}", "", "'lng' is not a type. Did you mean 'long'"),
        ("%{INT:n", "", "write a reference as"),
        ("%{INT:n:int} %{INT:n:long}", "", "'n' is both int and long"),
        ("%{A}", "A x%{B}\nB %{A}", "definition of B.* A > B > A"),
        ("%{A}", "A (x", r"definition of A, at character 1 .* never closed"),
        ("a", "# fine\nLONELY", "Line 2 of the custom patterns"),
        ("a)", "", "closes nothing"),
        ("[a", "", "never closed"),
        ("[z-a]", "", "runs backwards"),
        ("*a", "", "nothing to repeat"),
        ("a{3,2}", "", "smaller count first"),
        ("a\\", "", "escape is not supported"),
        (r"\p{Nope}", "", "no class of characters"),
        (r"\2(a)", "", "no group 2"),
        (r"(a\1)", "", "no group 1"),
        ("(?(1)a|b)", "", "kind of group is not supported"),
        ("(" * 500, "", "more than 40 deep"),
        ("[" * 500, "", "more than 40 deep"),
        ("a" + "{1}" * 500, "", "more than 40 deep"),
        ("((a{999}){999}){999}", "", "longer than 100,000"),
        ("(" * 18 + "a" + ")+" * 18, "", "longer than 100,000"),
        (r"\p{L}" * 1000, "", "longer than 100,000"),
        ("%{P30}", DOUBLING, "longer than 100,000"),
        ("(?<a>x)" * 1001, "", "more than 1,000 captures"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(pattern, custom, message):
    with pytest.raises(GrokError, match=message):
        Grok(pattern, custom)


def test_the_deepest_pattern_allowed_works():
    assert captures(Grok("(?<x>" + "(?>b|" * 38 + "a" + ")?+" * 38 + ")"), "a") == {"x": "a"}


def test_polars_settles_what_backtracking_cannot(monkeypatch):
    monkeypatch.setattr(engines, "SECONDS_FOR_ONE_LINE", 0.01)
    assert captures(Grok("^(?:a|a)+$|(?<end>!)"), "a" * 60 + "!") == {"end": "!"}


def test_lines_that_backtrack_badly_are_given_up_on(monkeypatch):
    monkeypatch.setattr(engines, "RESERVE_SECONDS", 0.02)
    found = Grok(r"^(?<x>(a|a)+)\2$").extract(pl.Series(["aa", *["a" * 60 + "!"] * 300]))
    assert found.texts["x"].to_list() == ["a", *[None] * 300]
    assert found.timed_out.to_list() == [False, *[True] * 300]
