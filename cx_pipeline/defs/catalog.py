"""The asset that keeps Glue current."""

from collections.abc import Sequence

import dagster as dg
from dagster_aws.s3 import S3Resource

from cx_pipeline.catalog.registrar import Change, raise_failures
from cx_pipeline.defs.failures import as_failure
from cx_pipeline.defs.partitions import hourly_partitions
from cx_pipeline.defs.resources import connect
from cx_pipeline.hours import parse_hour
from cx_pipeline.pipeline.glue import sync_hour
from cx_pipeline.plain_text import for_markdown
from cx_pipeline.settings.model import Settings


def catalog_asset(settings: Settings, tables: Sequence[dg.AssetsDefinition]) -> dg.AssetsDefinition:
    """It runs after the hour's tables and nothing depends on it, so a failure of Glue costs none of them."""

    @dg.asset(
        description=f"One table in the Glue database `{settings.catalog.glue_database}` for the archive, each lake "
        "table and each export, with the hour's partitions.",
        deps=tables,
        group_name="catalog",
        kinds={"aws", "athena"},
        partitions_def=hourly_partitions(settings),
    )
    def glue_catalog(
        context: dg.AssetExecutionContext, cx_source_s3: S3Resource, cx_lake_s3: S3Resource
    ) -> dg.MaterializeResult[None]:
        with as_failure():
            changes = sync_hour(connect(settings, cx_source_s3, cx_lake_s3), parse_hour(context.partition_key))
            raise_failures(changes)
        return dg.MaterializeResult(metadata=change_metadata(changes))

    return glue_catalog


def change_metadata(changes: Sequence[Change]) -> dict[str, int | dg.MarkdownMetadataValue]:
    return {
        "partitions_added": sum(change.partitions_added for change in changes),
        "glue": dg.MetadataValue.md("\n".join(f"- {for_markdown(str(change))}" for change in changes)),
    }
