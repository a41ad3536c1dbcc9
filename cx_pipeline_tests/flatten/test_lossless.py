"""Generated JSON goes in, and every value comes back, by whichever path it took."""

import json
import random
import tempfile

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cx_pipeline.fields.kinds import Field, field_keys, rare_cells
from cx_pipeline.flatten.decoding import decoder as decoder_module
from cx_pipeline.flatten.decoding.decoder import Decoder
from cx_pipeline.flatten.decoding.rows import decode_rows
from cx_pipeline_tests.conftest import SHARED_DATA, needs_shared_data
from cx_pipeline_tests.support.archives import Site, event
from cx_pipeline_tests.support.values import comparable, leaves, stored_values

keys = st.sampled_from(["a", "b", "A", "a.b", "a__b", "", "é", "*", "^a$", 'q"', ":"]) | st.text(max_size=3)
numbers = st.integers(-9, 9) | st.integers(-(2**65), 2**65) | st.floats(allow_nan=False, allow_infinity=False)
scalars = st.none() | st.booleans() | numbers | st.text(max_size=6) | st.sampled_from(["2026-03-28", "007", '":', "\\"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=8
)
documents = st.dictionaries(keys, values, max_size=5)
styles = st.fixed_dictionaries(
    {"ensure_ascii": st.booleans(), "separators": st.sampled_from([(",", ":"), (", ", ": "), (" ,\n", " : ")])}
)


def decoded_values(frames):
    found = {}
    for frame in frames:
        rows = frame["row"].to_list()
        found |= {row: {} for row in rows}
        cells = [(index, key, value) for key in field_keys(frame) for index, value in enumerate(frame[key].to_list())]
        cells = [(i, key, json.loads(v) if key.startswith("json") else v) for i, key, v in cells if v is not None]
        if (rare := rare_cells(frame)) is not None:
            cells += [(index, key, json.loads(text)) for index, key, text in rare.iter_rows()]
        for index, key, value in cells:
            assert Field.from_key(key).path not in found[rows[index]]
            found[rows[index]][Field.from_key(key).path] = comparable(value)
    return [found[row] for row in range(sum(map(len, frames)))]


def by_both_paths(texts):
    """Asserts that the paths agree, and returns how many rows were vectorised."""
    series = pl.Series(texts, dtype=pl.String)
    parsed_alone = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            decoder_module, "decode_rows", lambda some, *rest: parsed_alone.extend(some) or decode_rows(some, *rest)
        )
        fast = [packed.unpacked() for packed in Decoder("data").decode(series)]
    assert decoded_values(fast) == decoded_values([decode_rows(series, "data").with_row_index("row")])
    return len(texts) - len(parsed_alone)


@settings(max_examples=25)
@given(st.lists(documents, min_size=1, max_size=6), styles, st.sampled_from([1, 150]), st.sampled_from([0, 8, 2000]))
def test_every_value_comes_back(batch, style, copies, max_columns):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder)
        site.configure(f"[fields]\nmax_columns = {max_columns}")
        for name, part in ("first", batch[:2]), ("late", batch[2:]):
            site.put(name, [event(json.dumps(document, **style)) for document in part * copies])
            site.flatten()
        expected = [dict(leaves("data", document)) for document in batch[:2] * copies + batch[2:] * copies]
        assert comparable(stored_values(site)) == comparable(expected)


@settings(max_examples=60)
@given(st.lists(documents, min_size=1, max_size=4), st.lists(documents, max_size=10), styles)
def test_the_vectorised_and_row_paths_agree(common, rare, style):
    by_both_paths([json.dumps(document, **style) for document in common * 420 + rare])


TAIL = '"pod":{"name":"cart-0","image":"registry.example.com/cart:1.2.3","id":"5d41402abc4b2a76b9719d911017c592"}'


def ordinary(n, layout):
    members = [
        f'"n":{n}',
        f'"m":"text \\"{n}\\": é"',
        f'"f":{n / 4 if n % 2 else n}',
        '"o":{"b":true,"l":[1,2],"d":[1,0.5]}',
    ]
    if layout == "shuffled":
        random.Random(n).shuffle(members)
    members = {"head repeats": [TAIL, *members], "tail repeats": [*members, TAIL]}.get(layout, members)
    return "{" + ",".join(members) + "}"


LAYOUTS = ["plain", "shuffled", "head repeats", "tail repeats"]
TRAPS = [
    *(f'"n":{n}' for n in ("1.5", 2**64 - 1, 2**63, '"7"', "true", "[1]", "-0", "01", "null")),
    *(f'"m":{m}' for m in ("5", '{"x":1}', r'"\ud83d x"', r'"\ude00"', r'"\ud83d\ude00\u0000"', '"a\tb"')),
    *(f'"f":{f}' for f in (2**53 + 1, "1e400", "NaN", "-0.0", "1e15")),
    *(f'"o":{o}' for o in ("1", "{}", '{"b":2}', '{"b":true,"b":false}', '{"l":[1,null]}', '{"l":[1.5]}')),
    *('"o":{"d":[9007199254740993,0.5]}', '"new":1', '"pod":null', r'"\u006e":3', '"n":1,'),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_a_fast_reader_would_misread_goes_to_the_row_parser(layout):
    base = ordinary(1, layout)
    odd = [f"{base[:-1]},{trap}}}" for trap in TRAPS] + [f"{{{trap},{base[1:]}" for trap in TRAPS]
    odd += [base.replace('"n":1', trap) for trap in TRAPS] + [f"{{{trap}}}" for trap in TRAPS]
    odd += [f"{base},{base}", base + base, base[:-1], f"{{,{TAIL}}}", f'{{"o":{base}}}', "", None, "{}", "[]"]
    assert by_both_paths([ordinary(n, layout) for n in range(9000)] + odd) > 8500


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damaged_text_is_read_alike(layout):
    rng = random.Random(1)

    def damaged(text):
        at = rng.randrange(len(text))
        return text[:at] + rng.choice(["", *'{}[]",:\\ 0e.-']) + text[at + rng.randrange(2) :]

    texts = [ordinary(n, layout) for n in range(6000)]
    assert by_both_paths(texts + [damaged(text) for text in texts[:1500]]) > 5500


@needs_shared_data
def test_real_logs_come_back(site):
    files = sorted((SHARED_DATA / "real_events").glob("*.jsonl"))
    lines = [
        (file.stem, line) for file in files for line in file.read_text(encoding="utf-8").rstrip("\n").split("\n")
    ] * 8
    site.put("real", [event(line, app) for app, line in lines])
    site.flatten()
    assert comparable(stored_values(site)) == comparable([dict(leaves("data", json.loads(line))) for _, line in lines])
