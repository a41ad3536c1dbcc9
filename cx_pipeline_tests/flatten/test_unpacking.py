"""`parse` and `key_values`."""

import json
import random

import pyarrow as pa
import pytest

from cx_pipeline.flatten.cells import padded
from cx_pipeline.flatten.decoder import as_objects, elements
from cx_pipeline_tests.flatten import fuzz
from cx_pipeline_tests.support.archives import event
from cx_pipeline_tests.support.values import comparable, leaves, stored_values

FIELDS = """[fields]
parse = { "data.log" = "json", "data.*.inner" = "json", "data.text" = "logfmt" }
key_values = ["data.attributes", "data.log.attributes"]
"""


def pairs(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def check(site, cases):
    """Each payload, with the one that its values must be those of."""
    site.configure(FIELDS)
    site.put("a", [event(sent) for sent, _ in cases])
    site.flatten()
    for found, (sent, wanted) in zip(stored_values(site), cases, strict=True):
        assert comparable(found) == comparable(dict(leaves("data", wanted))), sent


def repeats_a_key(text):
    repeats = []
    json.loads(text, object_pairs_hook=lambda members: repeats.append(len(dict(members)) < len(members)))
    return any(repeats)


@pytest.mark.parametrize("seed", range(3))
def test_a_text_gives_all_its_members_or_stays_as_it_is(site, seed):
    rng, cases = random.Random(seed), []
    for text in (fuzz.document(rng) for _ in range(1500)):
        parsed = fuzz.strict_object(text)
        if parsed is None or not repeats_a_key(text):
            cases.append(({"log": text}, {"log": parsed if dict(leaves("data", parsed)) else text}))
    check(site, cases)


@pytest.mark.parametrize("seed", range(3))
def test_a_list_gives_all_its_values_or_stays_as_it_is(site, seed):
    rng, cases = random.Random(seed), []

    def value(depth):
        text, whole = rng.choice(["", "a", 'é"\\', "},{", "12"]), rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64)
        if depth < 2 and rng.random() < 0.2:
            sent, wanted = value(depth + 1)
            return {"kvlistValue": {"values": pairs(k=sent)}}, {"k": wanted}
        return rng.choice(
            [
                ({"stringValue": text}, text),
                ({"intValue": str(whole)}, whole),
                ({"intValue": whole}, whole),
                ({"doubleValue": 0.25}, 0.25),
                ({"boolValue": False}, False),
                ({"arrayValue": {"values": [{"stringValue": text}] * 2}}, [text] * 2),
                *((same, same) for same in (text, whole, [1, {"a": 2}], {"stringValue": text, "more": 1})),
            ]
        )

    for _ in range(1000):
        members = [(key, *value(0)) for key in rng.choices(["a", "b", "http.route", '"', "é", ""], k=rng.randint(1, 3))]
        sent = [dict(rng.sample([(rng.choice(["key", "name"]), key), ("value", one)], 2)) for key, one, _ in members]
        wanted = {key: one for key, _, one in members}
        if rng.random() < 0.1:
            sent[0]["type"], wanted = "extra", {}
        cases.append(({"attributes": sent}, {"attributes": wanted if len(wanted) == len(sent) else sent}))
    check(site, cases)


def test_layers_and_logfmt(site):
    line = r'level=info n=5 took=0.25 ok=true v=1.10 zip=007 path=C:\a msg="a \"b\" c=d" empty='
    members = {"level": "info", "n": 5, "took": 0.25, "ok": True, "v": "1.10", "zip": "007", "path": "C:\\a"}
    inner = json.dumps({"inner": '{"deep": 1}', "attributes": pairs(a=1)})
    unchanged = [{"text": "a=1 a=2"}, {"text": "set a=1"}, {"log": '{"a":1,"a":2}'}, {"log": "[1]"}, {"log": 5}]
    check(
        site,
        [
            ({"text": line}, {"text": members | {"msg": 'a "b" c=d', "empty": ""}}),
            ({"log": inner + "\n"}, {"log": {"inner": {"deep": 1}, "attributes": {"a": 1}}}),
            *((same, same) for same in unchanged),
        ],
    )


def test_the_kernels_for_arrays_stay_within_any_text():
    rng, good = (
        random.Random(0),
        json.dumps(pairs(a={"intValue": "5"}, b={"arrayValue": {"values": []}}), separators=",:"),
    )
    texts = [
        good[: rng.randrange(len(good))] + rng.choice(fuzz.DAMAGE) + good[rng.randrange(99) :] for _ in range(5000)
    ]
    texts = pa.array([*texts, good])
    assert json.loads(as_objects(texts)[-1].as_py())["a"] == 5
    assert elements(padded([texts]))[1][-1] == 2


def test_a_changed_setting_rewrites_history_and_rules_see_the_members(site, ask):
    sent = {"log": json.dumps({"user": "ann", "password": "p"})}
    site.put("a", [event(sent)])
    site.build()
    for settings, wanted in (FIELDS, {"user": "ann", "password": "p"}), ("", sent["log"]):
        site.configure(settings)
        site.build()
        assert [row["data"] for row in ask("find", "ann")] == [{"log": wanted}]
    site.configure(FIELDS + "[privacy]\ndrop = ['data.log.password']")
    site.build()
    assert stored_values(site) == [{"data.log.user": "ann"}]
