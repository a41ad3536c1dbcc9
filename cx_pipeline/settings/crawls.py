"""`[[crawls]]`: folders to describe, and to register in Glue."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from cx_pipeline.settings.catalog import check_glue_names
from cx_pipeline.settings.section import Location, S3Connection, Section, check_table_name

MOST_SAMPLED_FILES = 10_000

_KEYS_OF_KIND = {
    "grok": ("pattern", "custom_patterns", "custom_pattern_files", "min_match_rate"),
    "json": ("json_path",),
    "xml": ("row_tag",),
    "csv": ("delimiter", "quote", "header", "columns"),
}
"""A kind needs the first of its keys, except that CSV needs none."""


class CrawlClassifierSettings(Section, frozen=True, kw_only=True):
    kind: Literal["grok", "json", "xml", "csv"]
    classification: str | None = None
    """What Glue shows as the table's format. Unset: the kind."""

    pattern: str = ""
    custom_patterns: str = ""
    custom_pattern_files: tuple[Location, ...] = ()
    min_match_rate: Annotated[float, Meta(gt=0, le=1)] | None = None

    json_path: str = ""
    row_tag: str = ""

    delimiter: str | None = None
    quote: str | None = None
    header: bool | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "pattern", self.pattern.strip("\r\n"))
        for kind, keys in _KEYS_OF_KIND.items():
            given = [key for key in keys if getattr(self, key) not in (None, "", ())]
            if kind != self.kind and given:
                raise ValueError(f'{given[0]} belongs to kind = "{kind}". Remove it, or change the kind')
            if kind == self.kind != "csv" and keys[0] not in given:
                raise ValueError(f"a {kind} classifier needs {keys[0]}")
        if self.delimiter == r"\t":  # as a shell and TOML's 'literal' strings pass a tab
            force_setattr(self, "delimiter", "\t")
        for key, character in (("delimiter", self.delimiter), ("quote", self.quote)):
            if character is not None and (len(character) != 1 or character in "\r\n"):
                raise ValueError(f"{key} must be one character other than a line break")
        if self.delimiter == (self.quote or '"'):
            raise ValueError("delimiter and quote must differ")


class CrawlSettings(Section, frozen=True, kw_only=True):
    name: str
    location: Location
    s3: S3Connection | None = None
    """Unset: `source_s3`."""
    exclude: tuple[str, ...] = ()
    """Wildcards over the paths below the location."""
    classifiers: tuple[CrawlClassifierSettings, ...] = ()
    sample_files: Annotated[int, Meta(ge=1, le=MOST_SAMPLED_FILES)] = 100
    table_level: Annotated[int, Meta(ge=0)] | None = None
    """How many folders below the location the tables are. Unset: found from the files."""

    glue_database: str | None = None
    table_prefix: str = ""
    prune: bool = False
    schedule: str | None = None
    """A cron expression, in UTC."""

    def __post_init__(self) -> None:
        check_table_name(self.name)
        check_glue_names(self.glue_database, self.table_prefix)
        if self.glue_database and not self.location.is_s3:
            raise ValueError(
                f"Glue tables must be on S3, and {self.location} is not. Copy it to a bucket, or name no database"
            )
