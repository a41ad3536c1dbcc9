"""The columns that every `events` file holds."""

import polars as pl

from cx_pipeline.fields.timestamps import TIMESTAMP

SEVERITIES = ("Debug", "Verbose", "Info", "Warning", "Error", "Critical")
SEVERITY_OF = {"warn": "Warning"} | {
    spelling: name for level, name in enumerate(SEVERITIES, 1) for spelling in (name.lower(), str(level))
}
"""By each spelling, in lower case."""

ENVELOPE = {
    "metadata": ("timestamp", "severity", "priorityclass", "logid"),
    "labels": (
        "applicationname",
        "subsystemname",
        "category",
        "classname",
        "methodname",
        "computername",
        "threadid",
        "ipaddress",
    ),
}
"""The keys of each root that have columns of their own name."""

ENVELOPE_PATHS = {name: f"{root}.{name}" for root, names in ENVELOPE.items() for name in names}

FIXED_COLUMNS: dict[str, pl.DataType] = {
    **dict.fromkeys(ENVELOPE_PATHS, pl.String()),
    "timestamp": TIMESTAMP,
    "source_file": pl.String(),
    "source_row": pl.Int64(),
    "payload_bytes": pl.Int64(),
    "overflow": pl.Map(pl.String, pl.String),
    "raw_data": pl.String(),
}


TEXT_COLUMNS = {name: "string" for name in ENVELOPE_PATHS if name != "timestamp"} | {
    name: name for name in ("overflow", "raw_data")
}
"""Those that hold an event's text, each with its kind."""

ERRORS = ("Error", "Critical")
WARNING_AND_ABOVE = ("Warning", *ERRORS)
