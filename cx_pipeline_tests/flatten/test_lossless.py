"""Generated JSON goes in, and every value comes back."""

import json
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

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


def test_labels_with_a_new_key_in_each_event_come_back(site):
    kinds = ['é"', 7, 2.5, True, [], ["a"], [1, 0.5]]
    labels = [{f"k{n}": kinds[n % 7]} for n in range(1000)]
    site.put("a", [event({}, labels=one) for one in labels])
    site.flatten()
    assert comparable(stored_values(site)) == comparable([dict(leaves("labels", one)) for one in labels])


@needs_shared_data
def test_real_logs_come_back(site):
    files = sorted((SHARED_DATA / "real_events").glob("*.jsonl"))
    lines = [
        (file.stem, line) for file in files for line in file.read_text(encoding="utf-8").rstrip("\n").split("\n")
    ] * 8
    site.put("real", [event(line, app) for app, line in lines])
    site.flatten()
    assert comparable(stored_values(site)) == comparable([dict(leaves("data", json.loads(line))) for _, line in lines])
