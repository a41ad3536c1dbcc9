"""An asset, a job and perhaps a schedule for each crawl in the settings."""

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster_aws.s3 import S3Resource

from cx_pipeline.catalog.registrar import raise_failures
from cx_pipeline.crawler.crawl import run_crawl
from cx_pipeline.crawler.found import FoundTable
from cx_pipeline.defs.catalog import change_metadata
from cx_pipeline.defs.failures import as_failure
from cx_pipeline.defs.jobs import build_job
from cx_pipeline.defs.metadata import Metadata
from cx_pipeline.defs.resources import connect
from cx_pipeline.errors import SettingsError
from cx_pipeline.plain_text import for_markdown
from cx_pipeline.settings.crawls import CrawlSettings
from cx_pipeline.settings.model import Settings

_MOST_TABLES_SHOWN = 100
_MOST_COLUMNS_SHOWN = 50


def crawl_asset(settings: Settings, crawl: CrawlSettings) -> dg.AssetsDefinition:
    registered = f", registered in the Glue database `{crawl.glue_database}`" if crawl.glue_database else ""

    @dg.asset(
        name=crawl.name,
        description=f"The schema and partitions of each table in the crawl's location{registered}.",
        group_name="crawls",
        kinds={"aws", "athena"} if crawl.glue_database else None,
        metadata={"dagster/uri": str(crawl.location)},
    )
    def crawled(cx_source_s3: S3Resource, cx_lake_s3: S3Resource) -> dg.MaterializeResult[None]:
        with as_failure():
            tables = run_crawl(connect(settings, cx_source_s3, cx_lake_s3).settings, crawl)
            raise_failures(changes := [found.change for found in tables if found.change])
        known = sum(found.is_known for found in tables)
        schemas = dg.MetadataValue.md("\n\n".join(map(_summary, tables[:_MOST_TABLES_SHOWN])))
        found: Metadata = {"tables": known, "unknown": len(tables) - known, "schemas": schemas}
        return dg.MaterializeResult(metadata={**found, **(change_metadata(changes) if changes else {})})

    return crawled


def crawl_job(crawl: CrawlSettings, asset: dg.AssetsDefinition) -> UnresolvedAssetJobDefinition:
    return build_job(_job_name(crawl), [asset], f"Runs the crawl {crawl.name}.")


def crawl_schedule(crawl: CrawlSettings) -> dg.ScheduleDefinition:
    try:
        return dg.ScheduleDefinition(
            name=f"{_job_name(crawl)}_schedule",
            job_name=_job_name(crawl),
            cron_schedule=crawl.schedule,
            execution_timezone="UTC",
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise SettingsError(
            f'The schedule of crawl {crawl.name} is not a cron expression. Write five fields, such as "30 2 * * *".'
        ) from None


def _job_name(crawl: CrawlSettings) -> str:
    return f"crawl_{crawl.name}"


def _summary(found: FoundTable) -> str:
    table = found.table
    columns = [f"{name} {glue_type[:100]}" for name, glue_type in table.columns.items()][:_MOST_COLUMNS_SHOWN]
    keys = [f"{key} (partition key)" for key in table.partition_keys]
    items = "".join(f"\n- {for_markdown(item)}" for item in (*columns, *keys, *found.notes))
    return f"**{for_markdown(table.name)}**: {for_markdown(table.format.classification)}\n{items}"
