import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cx_pipeline.exports.schema.codec import RecordError
from cx_pipeline_tests.exports.helpers import assemble, export_of, run_stream

GROUP = "optional group a { required int32 x; optional binary y (UTF8); }"
LIST = "optional group a (LIST) { repeated group list { %s int32 element; } }"
MAP = "optional group a (MAP) { repeated group key_value { required %s; %s int32 value; } }"
TUPLE = GROUP.replace(" a ", " a (TUPLE) ")
ID = "123e4567-e89b-12d3-a456-426614174000"

# A declaration; JSON texts and what reads back; JSON texts and why they are rejected.
CASES = [
    ("required boolean a;", {"true": True}, {"null": "a: a required", "1": "true or false", '"true"': "true or false"}),
    (
        "optional int32 a;",
        {"-2147483648": -(2**31), "12.0": 12, "1e3": 1000, "null": None},
        {"2147483648": "range", "1.5": "cut", "1e-99999": "cut", "1e400": "range", '"1"': "whole", "true": "whole"},
    ),
    (
        "optional int64 a;",
        {"9007199254740993": 2**53 + 1, "9007199254740993.0": 2**53 + 1, str(-(2**63)): -(2**63)},
        {str(2**63): "range", "[1]": "got an array", "1e99999999999999999999": "exponent"},
    ),
    ("optional int32 a (UINT_8);", {"255": 255}, {"256": "range", "-1": "range"}),
    ("optional int64 a (UINT_64);", {str(2**64 - 1): 2**64 - 1}, {str(2**64): "range"}),
    ("optional double a;", {"0.1": 0.1, "3": 3.0, "1e300": 1e300}, {str(2**53 + 1): "rounded", "1e400": "range"}),
    ("optional float a;", {"0.5": 0.5, "33554432": 2.0**25}, {"16777217": "rounded", "1e39": "range"}),
    ("optional fixed_len_byte_array(2) a (FLOAT16);", {"0.25": 0.25}, {"70000": "range"}),
    ("optional binary a (UTF8);", {'"é\\u0000"': "é\0", '""': ""}, {"1": "text", '"\\ud83d"': "not valid JSON"}),
    ("optional binary a;", {'"é"': "é".encode()}, {"{}": "got an object"}),
    ("optional fixed_len_byte_array(2) a;", {'"ab"': b"ab", '"é"': "é".encode(), "null": None}, {'"aé"': "got 3"}),
    ("optional fixed_len_byte_array(16) a (UUID);", {f'"{ID}"': uuid.UUID(ID), "null": None}, {'"x"': "UUID"}),
    (
        "optional binary a (JSON);",
        {'{"b": [1, 0.5]}': '{"b":[1,0.5]}', '"[1]"': "[1]", "[[[[[[1]]]]]]": "[[[[[[1]]]]]]"},
        {'"x"': "JSON text", "[" * 70 + "]" * 70: "64 deep", "[" * 9999 + "]" * 9999: "too deeply"},
    ),
    (
        "optional int32 a (DECIMAL(5,2));",
        {"-123.45": Decimal("-123.45"), "20.00": 20, "20": 20, "2e1": 20, "-0.0": 0, "null": None},
        {"1000": "range", "1e999999999": "range", "1.005": "rounded", "1e-999999999": "rounded", '"1"': "a number"},
    ),
    ("optional binary a (DECIMAL(38,38));", {"0." + "9" * 38: Decimal("0." + "9" * 38), "0": 0}, {"1": "range"}),
    ("optional binary a (DECIMAL(38,2));", {"9" * 36: 10**36 - 1}, {"9" * 36 + ".999": "rounded"}),
    ("optional binary a (DECIMAL(30,0));", {str(10**29 + 1): Decimal(10**29 + 1)}, {"1.5": "cut"}),
    ("optional int32 a (DATE);", {"1": date(1970, 1, 2), '"1970-01-03"': date(1970, 1, 3)}, {"1.5": "cut"}),
    ("optional int32 a (TIME_MILLIS);", {"1000": time(0, 0, 1)}, {"86400000": "range"}),
    ("optional int64 a (TIMESTAMP_MILLIS);", {"1000": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)}, {}),
    ("repeated int32 a;", {"[1,2]": [1, 2], "3": [3], "[]": [], "null": []}, {"[1,null]": "a[1]: a required"}),
    (
        GROUP,
        {'{"x":1,"z":2}': {"x": 1, "y": None}, "null": None, '{"x":"old","x":2,"y":"b"}': {"x": 2, "y": "b"}},
        {"{}": "a.x: a required", "1": "an object", "[1]": "an object"},
    ),
    ("required group a { optional int32 x; }", {"[]": {"x": None}}, {"null": "a: a required"}),
    ("optional group a { required group b { optional int32 x; } }", {"{}": {"b": {"x": None}}, "null": None}, {}),
    ("repeated group a { optional int32 x; }", {"[]": [], '{"x":1}': [{"x": 1}]}, {'[{},{"x":""}]': "a[1].x: "}),
    (LIST % "optional", {"[1,null]": [1, None], "{}": [], "null": None}, {'{"b":1}': "an array", "1": "an array"}),
    (LIST % "required", {"[]": []}, {"[null]": "a[0]: a required"}),
    (MAP % ("binary key (UTF8)", "optional"), {'{"B":null}': {"B": None}, "[]": {}, "null": None}, {"[1]": "object"}),
    (
        MAP % ("int32 key", "required"),
        {'{"7":1}': {7: 1}},
        {'{"b":1}': "a.b: expected a key", '{"7":null}': 'a["7"]: a required', '{"1":1,"1.0":2}': "same number"},
    ),
    (TUPLE, {"[1]": {"x": 1, "y": None}, '[1,"b",3]': {"x": 1, "y": "b"}, "null": None}, {'{"x":1}': "an array"}),
]


@pytest.mark.parametrize(("declaration", "kept", "refused"), CASES, ids=[case[0][:60] for case in CASES])
def test_a_value_is_kept_exactly_or_its_record_is_rejected_whole(declaration, kept, refused):
    lines = [f'{{"a": {text}}}' for text in [*refused, *kept]]
    written = run_stream(export_of(declaration), lines)
    assert [row["a"] for row in written.rows[""]] == list(kept.values())
    assert [reject["message"] for reject in written.rejects] == lines[: len(refused)]
    for reject, reason in zip(written.rejects, refused.values(), strict=True):
        assert reason in f"{reject['path']}: {reject['reason']}"


def test_hive_compatible_renames_columns_but_not_map_keys():
    fields = f"optional group osInfo {{ optional int32 X-Y; {MAP % ('binary key (UTF8)', 'optional')} }}"
    written = run_stream(export_of(fields, hive_compatible=True), [{"osInfo": {"X-Y": 1, "a": {"aB": 2}}}])
    assert written.rows == {"": [{"os_info": {"x_y": 1, "a": {"aB": 2}}}]}


SCALARS = st.sampled_from([None, None, True, 0, 1, 1.0, 0.5, 2**31, 2**53 + 1, 2**64, "", "ab", "é"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abx1"), inner), max_leaves=4
)


@settings(max_examples=120)
@given(st.sampled_from([case[0] for case in CASES if "JSON" not in case[0]]), st.lists(VALUES, min_size=1, max_size=6))
def test_bulk_decoding_agrees_with_the_whole_rule(declaration, values):
    export = export_of(declaration)
    root, records = export.schema.root, [{"a": value} for value in values]
    expected, refused = [], set()
    for index, record in enumerate(records):
        try:
            expected += root.to_arrow([root.conform(record)]).to_pylist(maps_as_pydicts="strict")
        except RecordError:
            refused.add(index)
    as_text = [{"Payload": json.dumps(record)} for record in records]
    for messages in (as_text, [{"Payload": record} for record in records]):
        rows, _, errors = assemble(export_of(declaration, json_objects=["Payload"]), messages)
        assert (rows, set(errors)) == (expected, refused)


def test_unscaled_decimals_give_mozillas_reading():
    written = run_stream(
        export_of("required int32 a (DECIMAL(5,2));", unscaled_decimals=True), [{"a": 12345}, {"a": 1.5}]
    )
    assert (written.rows, len(written.rejects)) == ({"": [{"a": Decimal("123.45")}]}, 1)


def test_a_decimal_keeps_every_digit_wherever_it_is_in_the_message():
    number = "10000000000000000.01"
    export = export_of(
        "required binary a (DECIMAL(20,2)); required binary m_b (DECIMAL(20,2)); required double m_c;",
        json_objects=["Payload"],
        metadata_prefix="m_",
        message_matcher="Fields[b] > 1",
        s3_path_dimensions=[{"name": "k", "source": ["a"]}],
    )
    line = f'{{"Payload": {{"a": {number}}}, "Fields": {{"b": {number}, "c": {number}}}}}'
    row = {"a": Decimal(number), "m_b": Decimal(number), "m_c": 1e16}
    assert run_stream(export, [line], bare_records=False).rows == {f"k={number}": [row]}
