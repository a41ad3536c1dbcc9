import re
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cx_pipeline.errors import SettingsError
from cx_pipeline_tests.exports.helpers import assemble, export_of

EIGHT_O_CLOCK = 1_774_684_800 * 10**9
MESSAGE = {
    "Type": "it's",
    "Timestamp": EIGHT_O_CLOCK + 1,
    "Fields": {"status": 503, "ratio": 0.1, "ok": True, "path": "/api/v1", "tags": ["a", "b"], "digits": "503"},
}
TYPE = "optional binary Type (UTF8);"
NESTED = "optional group env { optional int32 kept; optional group os { optional int32 a; optional int32 b; } }"


@pytest.mark.parametrize(
    ("matcher", "expected"),
    [
        ("TRUE || FALSE && FALSE", True),
        ("(TRUE || FALSE) && FALSE", False),
        (r"""Type == 'it\'s' && Type == "it's" && Type < 'z'""", True),
        ("Fields[status] >= 503 && Fields[status] <= 503.0 && Fields[ratio] == 0.1", True),
        ("Fields[status] == '503' || Fields[digits] == 503 || Fields[ok] == 1 || Fields[status] =~ '5'", False),
        ("Fields[ok] == TRUE && Fields[ok] != FALSE && Fields[ok] != NIL", True),
        ("Fields[no] == NIL && Logger == NIL && Fields[no] != 'a' && Fields[no] !~ 'a'", True),
        ("Fields[no] < 1 || Fields[no] =~ ''", False),
        (r"Fields[path] =~ '^/api/v\d$' && Fields[path] =~ /api\/v/ && Fields[path] !~ 'a.i'%", True),
        ("Fields[tags] == 'a' && Fields[tags][0][1] == 'b' && Fields[tags][0][2] == NIL", True),
        (f"Timestamp > {EIGHT_O_CLOCK} && Timestamp < '2026-03-28T10:00:01+02:00'", True),
    ],
)
def test_matcher(matcher, expected):
    rows, _, errors = assemble(export_of(TYPE, message_matcher=matcher), [MESSAGE])
    assert (len(rows), errors) == (expected, {})


@pytest.mark.parametrize(
    ("fields", "options", "problem"),
    [
        (TYPE, {"message_matcher": "Type = 'a'"}, "exports.x.message_matcher: cannot read line 1, column 6"),
        (TYPE, {"message_matcher": "Type =="}, "cannot read"),
        (TYPE, {"message_matcher": ""}, "cannot read"),
        (TYPE, {"message_matcher": "Typ == 'a'"}, "Did you mean 'Type'?"),
        (TYPE, {"message_matcher": "Type =~ '('"}, "not a regular expression: unclosed group"),
        (TYPE, {"message_matcher": "Type < NIL"}, "has no order"),
        (TYPE, {"message_matcher": "Timestamp < 'noon'"}, "is not a time"),
        (TYPE, {"metadata_group": "m"}, "needs json_objects"),
        (TYPE, {"metadata_prefix": "m_", "json_objects": ["Payload"]}, "no top-level primitive"),
        (TYPE, {"json_objects": ["Payload", "*"]}, "List them"),
        (TYPE, {"json_objects": ["Payload", "Fields[Type.a]"]}, "not a plain group"),
        (TYPE, {"s3_path_dimensions": [{"name": "d", "source": "Type", "dateformat": "%Q"}]}, "no directive %Q"),
        (NESTED, {}, "pass --records"),
        (None, {"parquet_schema_file": "absent.txt"}, "absent.txt: No such file"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(fields, options, problem):
    with pytest.raises(SettingsError, match=re.escape(problem)):
        export_of(fields, **options).assembler()


def test_without_json_objects_the_record_is_the_message():
    fields = "required int64 Timestamp; required int32 size; required group Fields { repeated int64 n; }"
    lines = ['{"Timestamp":9007199254740993,"Fields":{"n":[1,2]}}', '{"Timestamp":1,"Fields":null}']
    bad = ['{"Timestamp":9007199254740993.0}', '{"Timestamp":1,"Fields":[1]}', "[]", '{"Timestamp":1}{}']
    rows, _, errors = assemble(export_of(fields), lines + bad)
    assert rows == [
        {"Timestamp": 2**53 + 1, "size": len(lines[0]), "Fields": {"n": [1, 2]}},
        {"Timestamp": 1, "size": len(lines[1]), "Fields": {"n": []}},
    ]
    for index, reason in enumerate(["lost digits", "Fields: expected an object", "not a JSON object", "trailing"], 2):
        assert reason in errors[index]


@pytest.mark.parametrize(
    ("grafts", "payload", "fields", "expected"),
    [
        (["env.os"], '{"env":{"kept":1,"os":{"a":"x"}}}', {"env.os": '{"b":2}'}, (1, {"a": None, "b": 2})),
        (["env.os"], "{}", {"env.os": {"a": 1}}, (None, {"a": 1, "b": None})),
        (["env.os"], {"env": None}, {"env.os": "null"}, (None, None)),
        (["env", "env.os.a"], "{}", {"env": '{"kept":3}', "env.os.a": "4"}, (3, {"a": 4, "b": None})),
        (["env.os", "env"], "{}", {"env": '{"kept":3}', "env.os": '{"a":1}'}, (3, None)),
        (["env.other"], "{}", {"env.other": "[]"}, (None, None)),
        (["env.other"], "{}", {}, "env.other: the message has no Fields[env.other]"),
        (["env.os"], "{}", {"env.os": "{"}, "env.os: Fields[env.os]: not valid JSON"),
        (["env.os"], '{"env":1}', {"env.os": "{}"}, "env: expected an object, got 1"),
        (["env.os"], "{}", {"env.os": '{"a":0.5}'}, "env.os.a: 0.5 would be cut"),
        ([], "[]", {}, ": expected a JSON object in Payload"),
        ([], "plain text", {}, ": Payload: not valid JSON"),
    ],
)
def test_later_json_objects_replace_their_place(grafts, payload, fields, expected):
    export = export_of(NESTED, json_objects=["Payload", *(f"Fields[{name}]" for name in grafts)])
    rows, _, errors = assemble(export, [{"Payload": payload, "Fields": fields}])
    if isinstance(expected, str):
        assert errors[0].startswith(expected)
    else:
        assert rows == [{"env": dict(zip(["kept", "os"], expected, strict=True))}]


def test_metadata_replaces_what_the_json_holds_and_dimensions_see_it():
    export = export_of(
        f"optional int32 seed; optional int32 m_status; optional int32 m_no; optional group meta {{ {TYPE} }}",
        json_objects=[{"seed": 7, "m_no": 1, "meta": {"Type": "old", "gone": 1}, "extra": {"b": "c"}}],
        metadata_group="meta",
        metadata_prefix="m_",
        s3_path_dimensions=[
            {"name": f"d{number}", "source": path}
            for number, path in enumerate([["meta", "Type"], ["meta", "gone"], ["extra", "b"], ["seed"], ["seed", "x"]])
        ],
    )
    assert assemble(export, [MESSAGE]) == (
        [{"seed": 7, "m_status": 503, "m_no": None, "meta": {"Type": "it's"}}],
        ["d0=it's/d1=UNKNOWN/d2=c/d3=7/d4=UNKNOWN"],
        {},
    )


@pytest.mark.parametrize("source", ["Fields[v]", ["v"]])
@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ({}, [("a b/c", "a%20b%2Fc"), ("x+y=z", "x%2By%3Dz"), ("é", "é"), ("", ""), ("../..", "..%2F..")]),
        ({}, [("a" * 199, None), ("/" * 66, "%2F" * 66), ("/" * 67, None), ("__HIVE_DEFAULT_PARTITION__", None)]),
        ({}, [(12.0, "12"), (1.5, "1.5"), (1, "1"), (True, "true"), (False, "false"), (2**64 + 1, str(2**64 + 1))]),
        ({}, [(None, "UNKNOWN"), ([1], "UNKNOWN"), ({"a": 1}, "UNKNOWN")]),
        ({"dateformat": "!%d/%H"}, [(EIGHT_O_CLOCK - 1, "28%2F07"), (EIGHT_O_CLOCK, "28%2F08"), (-1, "31%2F23")]),
        ({"dateformat": "%F"}, [(None, "UNKNOWN"), (1.5e18, "2017-07-14"), ("1", None), (True, None), (1e300, None)]),
        ({"dateformat": "%M:%S %s", "scaling_factor": 1e-3}, [(61_999, "01%3A01%2061")]),
        ({"dateformat": "%F", "scaling_factor": 86_400}, [(1, "1970-01-02"), (10**9, None)]),
    ],
)
def test_dimension_values(source, options, cases):
    export = export_of(TYPE, s3_path_dimensions=[{"name": "d", "source": source} | options])
    _, partitions, errors = assemble(export, [{"v": value} for value, _ in cases], bare_records=True)
    assert partitions == [f"d={text}" for _, text in cases if text is not None]
    assert set(errors) == {index for index, (_, text) in enumerate(cases) if text is None}


@settings(max_examples=40)
@given(st.lists(st.text(max_size=16), min_size=1))
def test_any_text_stays_inside_one_folder(texts):
    export = export_of(TYPE, s3_path_dimensions=[{"name": "d", "source": "Type"}], hive_compatible=True)
    _, (*partitions, missing), _ = assemble(export, [*({"Type": text} for text in texts), {}])
    assert not any(re.search(r"[/\\+=*\s\x00]", partition[2:]) for partition in partitions)
    assert [unquote(partition[2:]) for partition in partitions] == texts
    assert (len(partitions), missing) == (len(texts), "d=__HIVE_DEFAULT_PARTITION__")
