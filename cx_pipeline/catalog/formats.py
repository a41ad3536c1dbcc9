"""How Athena is told to read each kind of file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_HIVE = "org.apache.hadoop.hive"
_IN_NO_TEXT = "\x7f"
_LAZY_SIMPLE = f"{_HIVE}.serde2.lazy.LazySimpleSerDe"


@dataclass(frozen=True)
class FileFormat:
    classification: str
    serde: str = ""
    serde_parameters: Mapping[str, str] = field(default_factory=dict)
    table_parameters: Mapping[str, str] = field(default_factory=dict)
    input_format: str = "org.apache.hadoop.mapred.TextInputFormat"
    output_format: str = f"{_HIVE}.ql.io.HiveIgnoreKeyTextOutputFormat"
    by_position: bool = False
    """Values go to columns by their order, not by name."""

    @property
    def is_delta(self) -> bool:
        return self.table_parameters.get("table_type") == "DELTA"


PARQUET = FileFormat(
    "parquet",
    f"{_HIVE}.ql.io.parquet.serde.ParquetHiveSerDe",
    {"serialization.format": "1"},
    input_format=f"{_HIVE}.ql.io.parquet.MapredParquetInputFormat",
    output_format=f"{_HIVE}.ql.io.parquet.MapredParquetOutputFormat",
)
QUOTED_CSV_SERDE = f"{_HIVE}.serde2.OpenCSVSerde"
IGNORES_CASE = "case.insensitive"
JSON_SERDE = "org.openx.data.jsonserde.JsonSerDe"


def delta_format(location: str) -> FileFormat:
    return FileFormat(
        "delta",
        _LAZY_SIMPLE,
        {"serialization.format": "1", "path": location},
        {"table_type": "DELTA", "spark.sql.sources.provider": "delta"},
        input_format="org.apache.hadoop.mapred.SequenceFileInputFormat",
        output_format=f"{_HIVE}.ql.io.HiveSequenceFileOutputFormat",
    )


def json_format(classification: str, path: str = "", *, heeds_case: bool = False) -> FileFormat:
    serde = {IGNORES_CASE: "false"} if heeds_case else {}
    return FileFormat(classification, JSON_SERDE, serde, {"jsonPath": path} if path else {})


def xml_format(classification: str, row_tag: str) -> FileFormat:
    """No SerDe reads XML. Glue's jobs go by the parameters."""
    return FileFormat(classification, table_parameters={"rowTag": row_tag})


def csv_format(
    classification: str, delimiter: str, quote: str | None, skipped_lines: int, *, null: str = "", escapes: bool = False
) -> FileFormat:
    """`quote` is None for files that quote nothing, which the quicker SerDe can read.

    `escapes` says that a backslash escapes the next character, which the other SerDe would always assume.
    """
    table = {"delimiter": delimiter, "skip.header.line.count": str(skipped_lines)}
    if quote is None:
        table |= {"serialization.null.format": null} if null else {}
        return FileFormat(classification, _LAZY_SIMPLE, {"field.delim": delimiter}, table, by_position=True)
    table["use.null.for.invalid.data"] = "true"  # or this SerDe fails a query at an empty cell among numbers
    characters = {"separatorChar": delimiter, "quoteChar": quote, "escapeChar": "\\" if escapes else _IN_NO_TEXT}
    return FileFormat(classification, QUOTED_CSV_SERDE, characters, table, by_position=True)


def grok_format(classification: str, pattern: str, custom_patterns: str) -> FileFormat:
    custom = {"input.grokCustomPatterns": custom_patterns} if custom_patterns else {}
    serde = "com.amazonaws.glue.serde.GrokSerDe"
    return FileFormat(classification, serde, {"input.format": pattern, **custom}, by_position=True)
