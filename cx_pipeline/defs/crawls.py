"""An asset, a job and perhaps a schedule for each crawl in the settings."""

from typing import TYPE_CHECKING

import dagster as dg

from cx_pipeline.defs.liveness import heartbeat
from cx_pipeline.defs.metadata import Metadata, change_metadata
from cx_pipeline.defs.resources import PIPELINE, working
from cx_pipeline.errors import SettingsError
from cx_pipeline.plain_text import for_markdown
from cx_pipeline.settings.crawls import CrawlSettings

if TYPE_CHECKING:
    from cx_pipeline.crawler.found import FoundTable

_MOST_TABLES_SHOWN = 100
_MOST_COLUMNS_SHOWN = 50


def crawl_definitions(crawl: CrawlSettings) -> dg.Definitions:
    asset, name = _asset(crawl), f"crawl_{crawl.name}"
    job = dg.define_asset_job(
        name, selection=[asset], description=f"Runs the crawl {crawl.name}.", executor_def=dg.in_process_executor
    )
    return dg.Definitions(assets=[asset], jobs=[job], schedules=[_schedule(crawl, name)] if crawl.schedule else [])


def _asset(crawl: CrawlSettings) -> dg.AssetsDefinition:
    registered = f", registered in the Glue database `{crawl.glue_database}`" if crawl.glue_database else ""

    @dg.asset(
        name=crawl.name,
        description=f"The schema and partitions of each table in the crawl's location{registered}.",
        group_name="crawls",
        kinds={"aws", "athena"} if crawl.glue_database else None,
        metadata={"dagster/uri": str(crawl.location)},
        required_resource_keys={PIPELINE},
    )
    def crawled(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        # Imported here, since every run loads the definitions and few of them crawl.
        from cx_pipeline.catalog.registrar import raise_failures
        from cx_pipeline.crawler.crawl import run_crawl

        with heartbeat(context.instance, context.run.run_id), working(context) as run:
            if (current := {one.name: one for one in run.settings.crawls}.get(crawl.name)) is None:
                raise SettingsError(f"The settings no longer have the crawl {crawl.name}. Reload the definitions.")
            tables = run_crawl(run.settings, current)
            raise_failures(changes := [found.change for found in tables if found.change])
        known = sum(found.is_known for found in tables)
        schemas = dg.MetadataValue.md("\n\n".join(map(_summary, tables[:_MOST_TABLES_SHOWN])))
        found: Metadata = {"tables": known, "unknown": len(tables) - known, "schemas": schemas}
        return dg.MaterializeResult(metadata={**found, **(change_metadata(changes) if changes else {})})

    return crawled


def _schedule(crawl: CrawlSettings, job_name: str) -> dg.ScheduleDefinition:
    try:
        return dg.ScheduleDefinition(
            name=f"{job_name}_schedule",
            job_name=job_name,
            cron_schedule=crawl.schedule,
            execution_timezone="UTC",
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise SettingsError(
            f'The schedule of crawl {crawl.name} is not a cron expression. Write five fields, such as "30 2 * * *".'
        ) from None


def _summary(found: "FoundTable") -> str:
    table = found.table
    columns = [f"{name} {glue_type[:100]}" for name, glue_type in table.columns.items()][:_MOST_COLUMNS_SHOWN]
    keys = [f"{key} (partition key)" for key in table.partition_keys]
    items = "".join(f"\n- {for_markdown(item)}" for item in (*columns, *keys, *found.notes))
    return f"**{for_markdown(table.name)}**: {for_markdown(table.format.classification)}\n{items}"
