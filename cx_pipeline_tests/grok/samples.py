"""Lines and helpers that the Grok tests share."""

import polars as pl

ACCESS_LINE = '10.4.0.17 - - [02/May/2026:14:03:09 +0000] "GET /health HTTP/1.1" 200 512 "-" "probe/1.0" "-"'
DATED_LINE = "DEBUG 2026-05-14 QWERT-40213 “ALL IS WELL”"


def captures(grok, line):
    """The captures that are not null, or None for a miss, after checking that `match` and `parse` agree."""
    matched, lines = grok.match(line), pl.Series([line])
    assert grok.extract(lines).matched.to_list() == [matched is not None]
    assert grok.parse(lines).equals(pl.DataFrame([matched or {}], grok.parse(lines).schema)) or not grok.fields
    return matched and {name: value for name, value in matched.items() if value is not None}
