import re

import pyarrow as pa
import pytest

from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.schema.building import Schema


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ("optional binary a (UTF8);", pa.string()),
        ("OPTIONAL BINARY a(string) = 3 ; // a remark\n", pa.string()),
        ("optional binary a (ENUM); # a remark\n", pa.string()),
        ("optional binary a;", pa.binary()),
        ("optional binary a (JSON);", pa.json_()),
        ("optional int32 a (UINT_8);", pa.uint8()),
        ("optional int32 a (INTEGER(16, true));", pa.int16()),
        ("optional int64 a (INT(64,false));", pa.uint64()),
        ("optional int32 a (DECIMAL(9, 2));", pa.decimal128(9, 2)),
        ("optional fixed_len_byte_array (16) a (DECIMAL(38,0));", pa.decimal128(38, 0)),
        ("optional int32 a (TIME_MILLIS);", pa.time32("ms")),
        ("optional int64 a (TIMESTAMP_MICROS);", pa.timestamp("us", "UTC")),
        ("optional int64 a (TIMESTAMP(NANOS,false));", pa.timestamp("ns")),
        ("optional int96 a (NONE);", pa.binary(12)),
        ("repeated double a;", pa.list_(pa.field("element", pa.float64(), False))),
        ('optional group a = 1 { optional float "b c"; };', pa.struct({"b c": pa.float32()})),
        ("optional group a { optional boolean group; }", pa.struct({"group": pa.bool_()})),
        ("optional group a (LIST) { repeated group list { optional int32 item; } }", pa.list_(pa.int32())),
        (
            "optional group a (MAP) { repeated group map (MAP_KEY_VALUE) {required int32 key; optional int64 value;} }",
            pa.map_(pa.int32(), pa.int64()),
        ),
    ],
)
def test_declarations_become_column_types(declaration, expected):
    assert Schema(f"message m{{{declaration}}}").root.arrow_type.field("a").type == expected


@pytest.mark.parametrize(
    ("body", "column", "problem"),
    [
        ("required int32 a }", 18, "expected '(' or ';' or '=', but found '}'"),
        ("needed int32 a; }", 1, "expected required, optional, repeated"),
        ("}", 1, "expected required, optional, repeated"),
        ("required int32 a; } more", 21, "found 'more'"),
        ("required int32 a;", 17, "found the end"),
        ("required string a; }", 10, "'string' is not a type"),
        ("required binary a (UTF9); }", 20, "Did you mean 'UTF8'?"),
        ("required int64 a (DATE); }", 19, "DATE annotates int32, not int64"),
        ("required int32 a (DECIMAL(10,2)); }", 19, "precision of 1 to 9"),
        ("required fixed_len_byte_array(0) a; }", 10, "1 to 65536"),
        ("required group a (SET) { required int32 b; } }", 19, "LIST, MAP or TUPLE"),
        ("required group a (LIST) { repeated int32 b; } }", 42, "a LIST holds exactly"),
        ("required group a (MAP) { repeated group e { optional int32 key; optional int32 value; } } }", 60, "a MAP"),
        ("required int32 a; required int32 a; }", 34, "declared twice"),
        ("required int32 userId; required int32 user_id; }", 39, "becomes 'user_id' under hive_compatible"),
        ("required group a {" * 3000 + "required int32 b;" + "}" * 3001, 592, "at most 32 deep"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_gives_line_and_column(body, column, problem):
    with pytest.raises(SettingsError, match=f"^line 2, column {column}: .*{re.escape(problem)}"):
        Schema("message m {\n" + body, hive_compatible=True)
