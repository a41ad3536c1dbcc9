"""`[catalog]`: the Glue database that Athena reads."""

import re

from cx_pipeline.settings.section import S3Connection


class CatalogSettings(S3Connection, frozen=True, kw_only=True):
    """`profile`, `region` and `endpoint_url` say how to reach Glue."""

    glue_database: str | None = None
    table_prefix: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_glue_names(self.glue_database, self.table_prefix)

    def connection(self, bucket: S3Connection) -> S3Connection:
        """Glue is usually in the account and region of the bucket, but never at its endpoint."""
        return S3Connection(
            profile=self.profile or bucket.profile, region=self.region or bucket.region, endpoint_url=self.endpoint_url
        )


def check_glue_names(database: str | None, table_prefix: str) -> None:
    if database is not None and not re.fullmatch(r"[a-z0-9_][a-z0-9_-]{0,254}", database):
        raise ValueError(f"{database!r} cannot name a Glue database. Use up to 255 lower-case letters, digits and _")
    if not re.fullmatch(r"[a-z0-9_]{0,64}", table_prefix):
        raise ValueError(f"{table_prefix!r} cannot start a table's name. Use up to 64 lower-case letters, digits and _")
