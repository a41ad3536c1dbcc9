"""Which column, of which name and kind, a value lands in."""

import re
from collections import Counter

import polars as pl
import pytest

from cx_pipeline_tests.support.archives import event
from cx_pipeline_tests.support.values import columns_of, stored_values


def flatten(site, *files):
    """Each list of payloads arrives after the one before it is built."""
    for payloads in files:
        site.put(f"{len(list(site.source.files())):03}", [p if isinstance(p, tuple) else event(p) for p in payloads])
        site.flatten()
    return {name: kind for name, (_, kind) in columns_of(site).items()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([[{"http": {"durationMs": 1}}]], {"data__http__duration_ms": "double"}),
        (
            [[{"userId": 1, "retry_count": 2, "code": 3, "big": 2**53 + 1}]],
            dict.fromkeys(["data__user_id", "data__retry_count", "data__code", "data__big"], "long"),
        ),
        ([[{"a": "1", "b": True, "c": 0.5}]], {"data__a": "string", "data__b": "boolean", "data__c": "double"}),
        (
            [[{"a": ["x"], "b": [1, 0.5], "c": [1, "x"]}]],
            {"data__a": "list<string>", "data__b": "list<double>", "data__c": "json"},
        ),
        ([[{"a": 2**63, "b": [{"x": 1}]}]], {"data__a": "json", "data__b": "json"}),
        ([[{"a": None, "b": {}, "c": {"d": {}}}]], {}),
        ([[{"a": []}, {"a": [1]}]], {"data__a": "list<long>"}),
        ([[{"n": 1}, {"n": 2}, {"n": 0.5}]], {"data__n": "double"}),
        ([[{"n": 0.5}], [{"n": 1}]], {"data__n": "double"}),
        ([[{"count": 1}], [{"count": 0.5}]], {"data__count": "double"}),
        ([[{"count": 1}], [{"count": "0.5"}]], {"data__count": "double", "data__count__string": "string"}),
        ([[{"n": 2**53 + 1}, {"n": 0.5}, {"n": 1.5}]], {"data__n": "double", "data__n__long": "long"}),
        ([[{"s": "x"}, {"s": 1}, {"s": 2}]], {"data__s": "double", "data__s__string": "string"}),
        (
            [[{"s": "x"}], [{"s": 1}, {"s": 2}, {"s": ["y"]}]],
            {"data__s": "string", "data__s__long": "long", "data__s__list_string": "list<string>"},
        ),
        ([[{"e": "x"}, {"e": {"type": "io"}}]], {"data__e": "string", "data__e__type": "string"}),
    ],
)
def test_kinds_and_siblings(site, files, expected):
    assert flatten(site, *files) == expected


def test_the_later_of_two_paths_gets_a_hash_and_long_names_are_cut(site):
    flatten(site, [{"userId": 1}], [{"user_id": 2, "k" * 300 + "a": 3, "k" * 300 + "b": 4}])
    names = {path: name for name, (path, _) in columns_of(site).items()}
    assert names["data.userId"] == "data__user_id"
    assert re.fullmatch("data__user_id_[0-9a-f]{6}", names["data.user_id"])
    assert len(names) == 4
    assert all(re.fullmatch("[a-z][a-z0-9_]{0,254}", name) for name in names.values())


def test_types_chooses_the_plain_name_and_keeps_the_originals(site):
    site.configure('[fields.types]\n"data.id" = "string"')
    assert flatten(site, [{"id": 7}], [{"id": "7"}]) == {"data__id": "string", "data__id__long": "long"}
    assert stored_values(site) == [{"data.id": 7}, {"data.id": "7"}]


def test_a_widened_column_keeps_the_integers_that_a_double_cannot_hold(site):
    flatten(site, [{"n": 1}, {"n": 2**53 + 1}], [{"n": 0.5}])
    assert site.read().select(pl.col("^data__.*$")).to_dict(as_series=False) == {
        "data__n": [1.0, float(2**53), 0.5],
        "data__n__long": [None, 2**53 + 1, None],
    }


@pytest.mark.parametrize(
    "key",
    [
        lambda n: f"{n * 7919:08x}",
        lambda n: f"user_{n}",
        lambda n: f"10.0.{n // 256}.{n % 256}",
        lambda n: "".join(chr(97 + int(digit)) for digit in str(n)),
    ],
)
def test_objects_keyed_by_ids_go_to_overflow(site, key):
    assert flatten(site, [{"by": {key(n): {"sum": n}}, "n": n} for n in range(600)]) == {"data__n": "double"}
    assert all(len(values) == 2 for values in stored_values(site))


def test_one_id_is_enough_when_it_looks_like_one_and_many_plain_keys_are_not(site):
    config = {f"option_{n}": n for n in range(120)}
    columns = flatten(site, [{"by": {"0f099482cf3b5074": 1}, "codes": {"404": 1}, "config": config}])
    assert set(columns) == {"data__codes__404", *(f"data__config__{key}" for key in config)}


def test_maps_go_to_overflow_and_promote_always_gets_a_column(site):
    site.configure('[fields]\nmax_columns = 0\nmaps = ["data.h"]\npromote = ["data.h.host", "data.id"]')
    assert flatten(site, [{"h": {"host": "a", "x-y": "b"}, "id": 1, "n": [2]}]) == {
        "data__h__host": "string",
        "data__id": "long",
    }
    assert site.read()["overflow"].to_list() == [{'data.h["x-y"]': '"b"', "data.n": "[2]"}]


def test_a_noisy_application_cannot_starve_a_quiet_one_even_in_another_team(site):
    site.configure("[fields]\nmax_columns = 40")
    noisy = [event({f"{app}{n}": 1 for n in range(30 - row)}, app) for app in "abcde" for row in range(30)]
    site.put("noisy", noisy, team="1")
    site.put("quiet", [event({"quiet": 1, "too": 2}, "quiet")], team="2")
    site.flatten()
    paths = [path for path, _ in columns_of(site).values()]
    assert len(paths) == 40
    assert {"data.quiet", "data.too", *(f"data.{app}{n}" for app in "abcde" for n in range(7))} <= set(paths)
    assert max(Counter(path[5] for path in paths).values()) <= 10


def test_one_application_gets_a_quarter_of_the_columns_over_all_builds(site):
    site.configure("[fields]\nmax_columns = 40")
    payloads = [{f"{letter}{n}": n for n in range(100)} for letter in "fg"]
    assert len(flatten(site, payloads[:1], payloads[1:])) == 10
    assert stored_values(site) == [{f"data.{key}": n for key, n in payload.items()} for payload in payloads]


@pytest.mark.parametrize("nest", [lambda keys: keys, lambda keys: {"a": {"b": keys}}])
def test_one_off_keys_go_to_overflow_at_any_depth(site, nest):
    words = ["".join(chr(103 + int(digit)) for digit in str(n)) for n in range(200)]
    assert set(flatten(site, [{"message": "m"} | nest({word: {"v": 1}}) for word in words])) == {"data__message"}


@pytest.mark.parametrize(
    "text",
    ["plain é", '{"cut', "[1]", "42", "", '{"n":NaN}', '{"n":1e400}', r'{"m":"\ud83d"}', '{"a":1}{"a":2}',
     '{"d":' * 65 + "1" + "}" * 65, '{"d":' + "[" * 64 + "]" * 64 + "}", "[" * 9000],
    ids=lambda text: text[:12],
)  # fmt: skip
def test_what_is_no_strict_object_is_kept_as_it_came(site, text):
    assert flatten(site, [text, None]) == {}
    assert site.read().select("raw_data", "payload_bytes").rows() == [(text, len(text.encode())), (None, 0)]


def test_64_levels_are_flattened_and_the_last_repeated_key_wins(site):
    flatten(site, ['{"d":' * 64 + "1" + "}" * 64, '{"n":1,"n":2}'])
    assert stored_values(site) == [{"data" + ".d" * 64: 1}, {"data.n": 2}]


def test_metadata_and_labels_that_are_no_objects_go_to_overflow(site):
    flatten(site, [("oops", "[1]", "{}"), (None, None, "{}")])
    assert site.read()["overflow"].to_list() == [{"metadata": '"oops"', "labels": '"[1]"'}, None]
