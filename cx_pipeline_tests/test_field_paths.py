import pytest
from hypothesis import given
from hypothesis import strategies as st

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.paths import format_path, is_within, normalise_path, parse_path


@given(st.lists(st.text(), max_size=4))
def test_any_keys_come_back(keys):
    assert parse_path(format_path(("data", *keys))) == ("data", *keys)


@pytest.mark.parametrize(
    ("typed", "stored"),
    [('data["a"]', "data.a"), ('labels["a.b/c"].d', 'labels["a.b/c"].d'), (r'data["gr\u00f6ße"]', 'data["größe"]')],
)
def test_one_spelling(typed, stored):
    assert normalise_path(typed) == stored


@pytest.mark.parametrize("typed", ["message", "data.a-b", "data.", "database", "data['a']", "data[0]"])
def test_what_is_no_path_is_refused(typed):
    with pytest.raises(UsageError, match="not a field path"):
        parse_path(typed)


def test_within_respects_key_boundaries():
    assert [is_within(path, "data.a") for path in ("data.a", "data.a.b", 'data.a["-"]', "data.ab")] == [1, 1, 1, 0]
