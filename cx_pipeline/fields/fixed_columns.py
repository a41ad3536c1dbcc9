"""The columns that every `events` file holds."""

import polars as pl

from cx_pipeline.fields.timestamps import TIMESTAMP

SEVERITIES = ("Debug", "Verbose", "Info", "Warning", "Error", "Critical")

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


ERRORS = ("Error", "Critical")
WARNING_AND_ABOVE = ("Warning", *ERRORS)
