import json
from datetime import UTC, datetime

import polars as pl
import pytest

from cx_pipeline.flatten.cells import as_arrow
from cx_pipeline.flatten.decoder import decode as decode_cells
from cx_pipeline.flatten.envelope import Envelope, normal_severities

EPOCH = 1_774_687_857  # 2026-03-28T08:50:57Z


def decode(root, *documents):
    """The first row's fixed columns and other fields, which must not depend on the rows beside it."""
    texts = [text if isinstance(text, str) else json.dumps(text) for text in documents]
    rows = []
    for batch in (
        texts[:1],
        texts[:1] * 500,
        [*texts, '{"timestamp":"2026-03-28T08:00:00"}', '{"timestamp":1}', "{}"] * 200,
    ):
        envelope = Envelope(decode_cells([as_arrow(pl.Series(batch))], root), root)
        cells = envelope.cells.to_frame().filter(row=0).drop("row").rows()
        row = {key: text if key.startswith("string") or ":" not in key else json.loads(text) for key, text in cells}
        if "severity" in row:
            row["severity"] = normal_severities(envelope.cells.column("severity"))[0]
        rows.append(row | ({"timestamp": time} if (time := envelope.timestamps[0]) else {}))
    assert rows[0] == rows[1] == rows[2]
    return rows[0]


@pytest.mark.parametrize(
    ("written", "microseconds"),
    [
        ("2026-03-28T08:50:57", 0),
        ("2026-03-28T08:50:57.946", 946_000),
        ("2026-03-28 08:50:57.123456Z", 123_456),
        ("2026-03-28T08:50:57.999999999", 999_999),
        ("2026-03-28T03:20:57.946-05:30", 946_000),
        ("2026-03-28T10:50:57,5+0200", 500_000),
        (EPOCH, 0),
        (EPOCH + 0.25, 250_000),
        (EPOCH * 1000 + 946, 946_000),
        (EPOCH * 1000 + 0.5, 500),
        (EPOCH * 10**6 + 7, 7),
        (EPOCH * 10**9 + 7999, 7),
        (f"{EPOCH}946", 946_000),
    ],
)
def test_times(written, microseconds):
    assert decode("metadata", {"timestamp": written}) == {
        "timestamp": datetime(2026, 3, 28, 8, 50, 57, microseconds, UTC)
    }


@pytest.mark.parametrize(
    ("written", "kind"),
    [("yesterday", "string"), ("2026-02-30T08:00:00", "string"), ("", "string"), (-5, "long"), (True, "boolean")],
)
def test_an_unreadable_time_stays_a_field(written, kind):
    assert decode("metadata", {"timestamp": written}) == {f"{kind}:metadata.timestamp": written}


@pytest.mark.parametrize(
    ("written", "severity"),
    [
        ("VERBOSE", "Verbose"),
        ("warn", "Warning"),
        (1, "Debug"),
        ("6", "Critical"),
        (7, "7"),
        (4.0, "4.0"),
        ("fatal", "fatal"),
    ],
)
def test_severities(written, severity):
    assert decode("metadata", {"severity": written}) == {"severity": severity}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"applicationName": "a", "THREADID": 17}, {"applicationname": "a", "threadid": "17"}),
        ({"category": True, "classname": 2**70}, {"category": "true", "classname": str(2**70)}),
        ({"Category": "a", "category": "b"}, {"category": "a", "string:labels.category": "b"}),
        ({"category": "b", "Category": "a"}, {"category": "b", "string:labels.Category": "a"}),
        ({"category": None, "Category": ""}, {"category": ""}),
        ({"category": ["a"], "CATEGORY": "b"}, {"category": "b", "list<string>:labels.category": ["a"]}),
        ({"category": [{}]}, {"json:labels.category": [{}]}),
        ({"category": {"x": 1}, "region": "eu"}, {"long:labels.category.x": 1, "string:labels.region": "eu"}),
        ("not json", {"string:labels": "not json"}),
    ],
)
def test_labels(labels, expected):
    assert decode("labels", labels, {"category": "c", "Category": "d"}) == expected
