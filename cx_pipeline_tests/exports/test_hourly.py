import itertools
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from cx_pipeline.errors import CxError
from cx_pipeline.exports import hourly
from cx_pipeline.exports.draft import draft_schema
from cx_pipeline.exports.export import Export
from cx_pipeline.hours import parse_hour
from cx_pipeline.pipeline.loading import load_settings
from cx_pipeline.storage.local import LocalStore
from cx_pipeline_tests.exports.helpers import BY_KEY, NUMBERED, export_of, numbers_in, rejects_of, rows_by_partition

EIGHT, NINE = parse_hour("2026-03-28T08"), parse_hour("2026-03-28T09")


def export_hour(export, hour, batches):
    return hourly.export_hour(export, hour, batches, with_payload=lambda batch: batch)


def events(*payloads, application="shop", timestamp=EIGHT.start):
    texts = [json.dumps(payload) if isinstance(payload, dict) else payload for payload in payloads]
    return pl.DataFrame({"payload": texts}, schema={"payload": pl.String}).with_columns(
        timestamp=pl.lit(timestamp, pl.Datetime("us", "UTC")),
        applicationname=pl.lit(application),
        severity=pl.lit("Info"),
        source_file=pl.lit("a.parquet"),
        source_row=pl.int_range(pl.len()),
        dt=pl.lit("2026-03-28"),
    )


def keyed(**numbers):
    return [events(*({"n": n, "key": key} for key, n in numbers.items()))]


def keyed_export(**options):
    return export_of(NUMBERED, json_objects=["Payload"], s3_path_dimensions=BY_KEY, **options)


def test_an_event_is_a_message():
    export = export_of(
        "required group meta { optional int64 Timestamp; optional int64 timestamp; required binary severity (UTF8); }"
        "repeated group items { required int32 n; }",
        message_matcher="Type == 'shop'",
        json_objects=["Payload"],
        metadata_group="meta",
        s3_path_dimensions=[
            {"name": "day", "source": "Fields[dt]"},
            {"name": "h", "source": "Timestamp", "dateformat": "%H"},
        ],
    )
    batches = [
        events({"items": [{"n": 1}, {"n": 2}]}, "plain text", None),
        events(),
        events({}, application="other"),
        events({}, timestamp=None),
        events({}, timestamp=datetime(2300, 1, 1, tzinfo=UTC)),
    ]
    result = export_hour(export, EIGHT, batches)

    counts = result.counts
    assert (counts.rows_in, counts.not_matched, counts.written, counts.rejected) == (6, 1, 2, 3)
    assert result.files == [f"day=2026-03-28/h={h}/x-2026-03-28T08-0.parquet" for h in ("08", "UNKNOWN")]
    meta = {"Timestamp": 1_774_684_800 * 10**9, "timestamp": 1_774_684_800 * 10**6, "severity": "Info"}
    assert rows_by_partition(export)["day=2026-03-28/h=08"] == [{"meta": meta, "items": [{"n": 1}, {"n": 2}]}]
    assert [(reject["row"], reject["path"], reject["message"]["Payload"]) for reject in rejects_of(export)] == [
        (1, "", "plain text"),
        (2, "", None),
        (0, "meta.Timestamp", "{}"),
    ]


def test_a_rerun_replaces_its_own_hour_alone(root):
    export = keyed_export(destination=root)
    export_hour(export, NINE, keyed(a=9, b=0.9))
    for batches, numbers, rejects in [(keyed(a=1, b=2, c=0.5), [1, 2], 1), (keyed(a=3, c=4), [3, 4], 0), ([], [], 0)]:
        result = export_hour(export, EIGHT, batches)
        assert (numbers_in(export), len(rejects_of(export))) == ([*numbers, 9], rejects + 1)
        assert (len(result.files), len(result.rejects)) == (len(numbers), rejects)


def test_a_crash_at_any_step_leaves_no_doubles(monkeypatch):
    for crash_at in itertools.count():
        export, steps = keyed_export(destination=f"out{crash_at}"), itertools.count()
        export_hour(export, EIGHT, keyed(a=1, b=2, c=0.5))

        def dying(method, steps=steps, crash_at=crash_at):
            def step(*arguments):
                if next(steps) >= crash_at:
                    raise SystemExit
                return method(*arguments)

            return step

        with monkeypatch.context() as patch:
            for name in ("write", "move_in", "delete"):
                patch.setattr(LocalStore, name, dying(getattr(LocalStore, name)))
            try:
                export_hour(export, EIGHT, keyed(a=1, d=2, e=3))
                break
            except SystemExit:
                assert len(numbers_in(export)) == len(set(numbers_in(export)))
        export_hour(export, EIGHT, keyed(f=1, g=2, h=3))
        assert (numbers_in(export), rejects_of(export)) == ([1, 2, 3], [])
    assert crash_at == 6


def test_a_failed_hour_keeps_its_last_files():
    export = keyed_export(max_dimension_values=2)
    export_hour(export, EIGHT, keyed(a=1))
    with pytest.raises(CxError, match="more than 2 values"):
        export_hour(export, EIGHT, keyed(a=2) + keyed(b=3, c=4))
    export.state.write("hours/x-2026-03-28T08.json", b'{"files": ["../other"]}')
    with pytest.raises(CxError, match="is damaged"):
        export_hour(export, EIGHT, [])
    assert (numbers_in(export), list(Path("batch").iterdir())) == ([1], [])


def test_the_digest_follows_the_schema_file_but_not_the_clock_settings():
    def digest(fields, **options):
        Path("schema.txt").write_text(f"message m {{ {fields} }}", encoding="utf-8-sig")
        return export_of(parquet_schema_file="schema.txt", **options).digest()

    assert digest(NUMBERED) == digest(NUMBERED, ticker_interval=1, max_reject_rate=0.5)
    assert len({digest(NUMBERED), digest("required int32 n;"), digest(NUMBERED, message_matcher="FALSE")}) == 3


def test_a_draft_pastes_into_the_settings_and_takes_its_events():
    data = {
        "http": {"durationMs": 1, "duration_ms": 2},
        "a b": ["x"],
        "metadata": "own",
        "items": [{"n": 1, "tags": [1, None]}, {"n": 0.5}],
        "mixed": [1, "x"],
        "big": 2**70,
        "odd": {'"': 1},
    }
    fields = [
        ("data.http.durationMs", "long", []),
        ("data.http.durationMs", "double", []),
        ("data.http.duration_ms", "long", []),
        ('data["a b"]', "list<string>", []),
        ("data.metadata", "string", []),
        ("data.metadata", "boolean", []),
        *((f"data.{key}", "json", [data[key]]) for key in ("items", "mixed", "big")),
        (r'data.odd["\""]', "long", []),
        ("labels.zone", "string", []),
    ]
    draft = draft_schema(fields, "3 Bob's shop")
    assert re.search("metadata .*would be rejected: boolean", draft.schema)
    Path("cx_pipeline.toml").write_text(draft.settings, encoding="utf-8")
    export = Export(*load_settings().exports.popitem())

    export_hour(export, EIGHT, [events(data, application="3 Bob's shop")])
    (row,) = rows_by_partition(export)["event_day=2026-03-28"]
    assert row.pop("event_metadata")["timestamp"] == EIGHT.start
    assert row == {
        "http": {"duration_ms": 1.0},
        "a_b": ["x"],
        "metadata": "own",
        "items": [{"n": 1.0, "tags": [1, None]}, {"n": 0.5, "tags": None}],
        "mixed": '[1,"x"]',
        "big": 2**70,
        "odd": '{"\\"":1}',
    }


def test_only_exports_whose_output_has_changed_lose_the_digest_of_the_first_release(monkeypatch):
    monkeypatch.setattr("cx_pipeline.exports.export.digest_of", lambda shape: shape[11:])

    def new_rules(fields=NUMBERED, dateformat="%Y-%m-%d", **options):
        dimension = {"name": "d", "source": "Timestamp", "dateformat": dateformat}
        return len(export_of(fields, s3_path_dimensions=[dimension], **options).digest())

    price = "required int32 n (DECIMAL(9,2));"
    assert new_rules() == new_rules(price, unscaled_decimals=True) == new_rules(price.replace(",2", ",0")) == 0
    assert new_rules(price) == new_rules(dateformat=None) == new_rules(dateformat="%F %H") == 1
