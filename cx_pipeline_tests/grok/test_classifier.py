"""Classifiers and their settings."""

from pathlib import Path

import polars as pl
import pytest

from cx_pipeline import load_settings
from cx_pipeline.errors import SettingsError
from cx_pipeline.grok import engines
from cx_pipeline.grok.classifier import Classifier, column_names
from cx_pipeline.settings.classifiers import ClassifierSettings
from cx_pipeline.storage import open_store


def classifier(*patterns, **settings):
    return Classifier(ClassifierSettings(name="t", patterns=patterns, **{"field": "raw_data"} | settings), ["severity"])


def test_the_first_matching_pattern_wins_and_no_line_is_lost():
    two = classifier("%{LOGLEVEL:severity} took %{NOTSPACE:tookMs:int}", "%{WORD:user} took %{NOTSPACE:tookMs}")
    result = two.classify(pl.Series(["ann took 3", "INFO took 5", "?", None, "INFO took long", ""]))
    assert result.frame.schema == two.schema
    assert result.frame.columns == ["parsed_severity", "took_ms", "user", "matched_pattern", "unparsed_line"]
    assert result.frame.rows() == [
        (None, 3, "ann", 2, None),
        ("INFO", 5, None, 1, None),
        (None, None, None, None, "?"),
        (None, None, None, None, None),
        ("INFO", None, None, 1, "INFO took long"),
        (None, None, None, None, ""),
    ]
    assert (result.matched, result.cast_failures, result.timeouts) == (3, 1, 0)


@pytest.mark.parametrize("pattern", ["%{INT:n:int} %{WORD:b:boolean}", "%{INT}"])
@pytest.mark.parametrize("lines", [[], [None], ["1 true"], ["1 true", "x"]])
def test_the_schema_holds_whatever_the_lines(pattern, lines):
    one = classifier(pattern, "never")
    frame = one.classify(pl.Series(lines)).frame
    assert (frame.schema, frame.height) == (one.schema, len(lines))


def test_a_line_that_times_out_is_kept_and_goes_to_no_later_pattern(monkeypatch):
    monkeypatch.setattr(engines, "SECONDS_FOR_ONE_LINE", 0.01)
    line = "a" * 60 + "!"
    result = classifier(r"^(a|a)+\1$", "%{GREEDYDATA:rest}").classify(pl.Series([line, "b"]))
    assert result.frame.rows() == [(None, None, line), ("b", 2, None)]
    assert (result.matched, result.timeouts) == (1, 1)


def test_column_names():
    names = {"clientIp": "client_ip", "[http][version]": "http__version", "a-b": "a_b", "5xx": "parsed_5xx"}
    names |= {"@timestamp": "parsed_timestamp", "größe": "gr____e"}
    assert column_names(names, {"timestamp"}) == names


@pytest.mark.parametrize(
    ("patterns", "settings", "message"),
    [
        (["%{INT:a-b} %{INT:a_b}"], {}, "'a-b' and 'a_b' would share the column a_b"),
        (["%{INT:severity} %{INT:parsed_severity}"], {}, "share the column parsed_severity"),
        (["%{INT:n:int}", "%{INT:n:double}"], {}, "both int and double"),
        ([f"%{{INT:{'n' * 256}}}"], {}, "over 255 characters"),
        (["%{NOPE}"], {}, "no pattern is named NOPE"),
        (["a"], {"custom_pattern_files": ("/no/such/file",)}, "/no/such/file: it does not exist"),
    ],
)
def test_refusals_name_the_classifier(patterns, settings, message):
    with pytest.raises(SettingsError, match=f"^Classifier t: .*{message}"):
        classifier(*patterns, **settings)


def test_the_digest_follows_what_changes_the_table(root):
    def digest(definitions, pattern="%{ID:id}", **settings):
        open_store(root).write("ids", definitions.encode())
        return classifier(pattern, custom_pattern_files=(f"{root}/ids",), **settings).digest

    assert digest("ID a") == digest("# note\r\nID a\r\nOTHER b", min_match_rate=0.1)
    changed = [digest("ID b"), digest("ID a", "%{ID:x}"), digest("ID a", field="data.x"), digest("ID a", filter="x")]
    assert len({digest("ID a"), digest("ID a", custom_patterns="ID c"), *changed}) == 6


def test_a_folder_of_pattern_files(root):
    for name, text in {"1": "A x\nB y", "2": "B z", ".hidden": "junk"}.items():
        open_store(root).write(name, text.encode())
    assert classifier("%{A}%{B:b}", custom_pattern_files=(root,)).classify(pl.Series(["xz"])).frame["b"][0] == "z"


def load(section):
    Path("cx_pipeline.toml").write_text(f"[[classifiers]]\nname = 't'\n{section}")
    return load_settings().classifiers[0]


def test_settings(tmp_path):
    loaded = load("field = 'data[\"a\"]'\npattern = '''\n%{INT:n} \n'''\ncustom_pattern_files = ['mine']")
    assert (loaded.field, loaded.patterns) == ("data.a", ("%{INT:n} ",))
    assert loaded.custom_pattern_files == (str(tmp_path / "mine"),)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("field = 'raw_data'", "either pattern"),
        ("field = 'raw_data'\npattern = 'a'\npatterns = ['b']", "either pattern"),
        ("field = 'mesage'\npattern = 'a'", "no field path"),
        ("field = 'raw_data'\npattern = 'a'\nmin_match_rate = 90", "min_match_rate.*<= 1"),
    ],
)
def test_bad_settings(section, message):
    with pytest.raises(SettingsError, match=message):
        load(section)
