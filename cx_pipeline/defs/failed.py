"""The periods that the UI shows as failed. Only a run turns one green, even when the lake needs no change."""

from collections.abc import Iterable

import dagster as dg
from dagster._core.storage.partition_status_cache import get_and_update_asset_status_cache_value

from cx_pipeline.hours import Period, parse_period


class FailedPeriods:
    """Read from Dagster's own storage, so it costs S3 nothing and covers every cause of a failure."""

    def __init__(
        self, instance: dg.DagsterInstance, assets: Iterable[str], partitions: dg.PartitionsDefinition
    ) -> None:
        self._instance = instance
        self.assets_of: dict[Period, list[dg.AssetKey]] = {}
        for asset in map(dg.AssetKey, assets):
            # The public `get_status_by_partition` would test every hour since the first day, one by one.
            if status := get_and_update_asset_status_cache_value(instance, asset, partitions):
                for key in status.deserialize_failed_partition_subsets(partitions).get_partition_keys():
                    self.assets_of.setdefault(parse_period(key), []).append(asset)

    def last_successes(self, period: Period) -> list[int]:
        """They stay the same until the period has been green again, and so tell one spell of failure from the next."""
        filters = (
            dg.AssetRecordsFilter(key, asset_partitions=[period.partition_key]) for key in self.assets_of[period]
        )
        found = (self._instance.fetch_materializations(wanted, limit=1) for wanted in filters)
        return [record.storage_id for result in found for record in result.records]
