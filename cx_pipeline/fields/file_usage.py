"""The counts of values and bytes that an `events` file's footer holds, so that `field_usage` need not read the rows."""

import base64
from collections.abc import Mapping

import polars as pl

_KEY = "cx.usage"


def usage_metadata(usage: pl.DataFrame) -> dict[str, str]:
    """Takes `applicationname`, `column`, `events` and `bytes`. A column is there for all its applications, or none."""
    content = usage.write_ipc_stream(None, compression="zstd", compat_level=pl.CompatLevel.oldest())
    return {_KEY: base64.b64encode(content.getbuffer()).decode()}


def read_usage(footer: Mapping[str, str]) -> pl.DataFrame | None:
    return pl.read_ipc_stream(base64.b64decode(footer[_KEY])) if _KEY in footer else None
