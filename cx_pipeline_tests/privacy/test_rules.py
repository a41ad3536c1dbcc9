"""What each rule makes of an event, in a build and in a rewrite alike."""

import json
import random

import pytest

import cx_pipeline as cx
from cx_pipeline.events.table import EVENTS_TABLE
from cx_pipeline.privacy.hashing import hashed
from cx_pipeline.run_context import RunContext
from cx_pipeline_tests.flatten import fuzz
from cx_pipeline_tests.support.archives import event, numbered
from cx_pipeline_tests.support.values import columns_of, comparable, leaves, stored_values


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("CX_HASH_KEY", "a key")


@pytest.fixture(params=["build", "rewrite"])
def flatten(request, site):
    def build(rules, rows):
        key = site.put("a", rows)
        if request.param == "rewrite":
            site.flatten()
            site.put("other", numbered([0]), hour="2026-03-28T01")
            site.source.delete([key])
        site.configure(f"[privacy]\n{rules}")
        return site.flatten()

    return build


def without(value, key, change):
    if isinstance(value, dict):
        return {k: change(v) if k == "b" else without(v, key, change) for k, v in value.items() if k != key}
    return [without(item, key, change) for item in value] if isinstance(value, list) else value


def test_generated_events_lose_just_what_the_rules_name(site, flatten):
    def tree(rng, depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice([1, 2.5, "x", 'q",}', "é\\", 2**70])
        keys = rng.sample(["a", "b", "c", 'd"', "A"], rng.randrange(4))
        return (
            {key: tree(rng, depth - 1) for key in keys} if rng.random() < 0.6 else [tree(rng, depth - 1) for _ in keys]
        )

    def all_hashed(value):
        if isinstance(value, dict):
            return {key: all_hashed(item) for key, item in value.items() if key != "a"}
        return list(map(all_hashed, value)) if isinstance(value, list) else hashed(str(value))

    rng = random.Random(1)
    documents = [{"v": tree(rng, 5)} for _ in range(300)]
    rows = [event(one | {"text": json.dumps(one, indent=n % 2 or None)}) for n, one in enumerate(documents)]
    flatten('drop = ["data.**.a"]\nhash = ["data.**.b"]', rows)
    for document, found in zip(documents, stored_values(site), strict=True):
        expected = without(document, "a", all_hashed)
        assert json.loads(found.pop("data.text")) == expected
        assert comparable(found) == comparable(dict(leaves("data", expected)))


def test_rules_that_match_nothing_change_no_damaged_text(site, flatten):
    rng = random.Random(2)
    texts = [fuzz.document(rng) + ' "nothing@' for _ in range(300)]
    flatten('drop = ["data.**.nothing"]\nmask = ["email", "secret"]', list(map(event, texts)))
    assert site.read()["raw_data"].to_list() == texts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('at 8: {"user":{"pw":"x","n":1},"pw":2} ann@x.org', 'at 8: {"user":{"n":1},"pw":2} [email]'),
        ('{"user":{"n":NaN, "pw":{"a":["}"]}},"user":{"pw":"cut', '{"user":{"n":NaN},"user":{'),
        (r'm="{\"user\":{\"pw\":1},\"to\":\"a\\u0040x.org\"}" k', r'm="{\"user\":{},\"to\":\"[email]\"}" k'),
        (r"[{\n \"user\": {\"pw\": 1}}]", r"[{\n \"user\": {}}]"),
        ('cut","user":{"p\\u0077":1},"n":4111111111111111}', 'cut","user":{},"n":"[card]"}'),
        ('[{"token":"a"},{"password":["b"]}]', '[{"token":"a"},{"password":["[secret]"]}]'),
        ('{"a": oops password="x y"}', '{"a": oops password="[secret]"}'),
    ],
)
def test_json_inside_other_text(site, flatten, text, expected):
    flatten('drop = ["data.user.pw"]\nmask = ["email", "card", "secret"]', [event(text)])
    assert site.read()["raw_data"].to_list() == [expected]


def test_masked_keys_keep_each_value_and_numbers_become_text(site, flatten):
    payload = {"by": {"a@x.org": {"n": 1, "m": 2}, "b@x.org": {"n": 3}}, "n": 4111111111111111, "l": [4111111111111111]}
    flatten(
        'mask = ["email", "card", { name = "ticket", pattern = "^T-[0-9]+$" }]',
        [event(payload | {"t": ["T-1", "a T-2"]})],
    )
    assert stored_values(site) == [
        {'data.by["[email]"].n': 1, 'data.by["[email]"].m': 2, 'data.by["[email] 2"].n': 3}
        | {"data.n": "[card]", "data.l": ["[card]"], "data.t": ["[ticket]", "a T-2"]}
    ]


def test_hashes_join_in_the_plain_column_and_are_not_hashed_again(site, flatten):
    flatten(
        'hash = ["data.id", "labels.ipAddress"]', [event({"id": n}, labels={"ipaddress": "5"}) for n in (5, 5.0, "5")]
    )
    site.configure(
        "[privacy]\nhash = ['data.*', 'labels.ipaddress']\nmask = [{ name = 'hex', pattern = '[0-9a-f]{4}' }]"
    )
    site.flatten()
    assert site.read().select("data__id", "ipaddress").rows() == [(hashed("5"), hashed("5"))] * 3


def test_dropped_events_are_counted_and_reconcile(site, flatten):
    rows = [
        event({"pw": "x", "path": path}, app) for path, app in [("/healthz", "a"), ("/", "a"), ("/", "b"), ("/", None)]
    ]
    rules = """drop_events = ["data.path = '/healthz'", "applicationname = 'b' AND hr = '08'", "data.pw IS NULL"]"""
    result = flatten(f'{rules}\ndrop = ["data.pw"]', rows)
    site.configure(f"[privacy]\n{rules}\ndrop = ['data.pw', 'labels.applicationname']")
    result = site.flatten()
    assert site.read().select("source_row", "applicationname").rows() == [(1, None), (3, None)]
    assert [path for path, _ in columns_of(site).values()] == ["data.path"]
    assert [result.counts[name] for name in ("drop_events 1", "drop_events 2", "drop_events 3", "drop data.pw")] == [
        1,
        1,
        0,
        2,
    ]
    check = EVENTS_TABLE.checks[0].evaluate(RunContext(site.settings), result)
    assert (check.passed, check.figures["dropped_events"], result.rows) == (True, 2, 2)


def test_a_rule_that_touches_nothing_rewrites_nothing(site):
    site.put("a", numbered([1]))
    site.build()
    files = set(RunContext(site.settings).events.snapshot.log.files)
    site.configure("[privacy]\nmask = ['email']")
    assert [name for name, result in site.build().items() if result.changed] in ([], ["events"])
    assert set(RunContext(site.settings).events.snapshot.log.files) == files


def test_a_missing_or_changed_key_stops_the_run(site, cli, monkeypatch):
    site.configure("[privacy]\nhash = ['data.n']")
    site.put("a", numbered([1]))
    site.build()
    monkeypatch.setenv("CX_HASH_KEY", "another")
    assert "is not the key" in cli("run").err
    monkeypatch.delenv("CX_HASH_KEY")
    with pytest.raises(cx.CxError, match="CX_HASH_KEY is not set"):
        site.flatten(force=True)
    assert cli("status").code == 0


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[privacy]\nmask = ['emails']", "Did you mean 'email'"),
        ("[privacy]\nmask = [{ name = 'a', pattern = '(?<=x)y' }]", "look-around"),
        ("[privacy]\nmask = [{ name = 'a', pattern = 'x*' }]", "matches empty text"),
        ("[privacy]\ndrop = ['password']", "not a field path"),
        ("[privacy]\ndrop_events = ['data__n = 1']", "Write its path"),
        ("[privacy]\ndrop_events = ['data.n =']", "drop_events 1 cannot be used"),
        ("retention = '6m'", "under an hour"),
    ],
)
def test_mistakes_are_named(site, toml, message):
    site.put("a", numbered([1]))
    with pytest.raises(cx.CxError, match=message):  # noqa: PT012
        site.configure(toml)
        site.flatten()
