"""Writes the shop's logs as the archive would."""

from itertools import groupby

import polars as pl

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.demo.events import Event, Shop
from cx_pipeline.hours import Hour, partition_folder
from cx_pipeline.storage import Store

HOURS = 6
_INCIDENT, _RELEASE = 3, 4  # counted from the first hour


def write_sample(store: Store, last: Hour) -> list[Hour]:
    """The hours up to `last`. Those that an earlier demo wrote are left as they are."""
    hours = [last + offset for offset in range(1 - HOURS, 1)]
    for index, hour in enumerate(hours):
        events = Shop(hour, incident=index == _INCIDENT, new_release=index >= _RELEASE).events()
        in_order = sorted(events, key=lambda event: (event.team, event.time))
        for (team, half), its_events in groupby(in_order, key=lambda event: (event.team, event.time.minute // 30)):
            folder, name = f"cx/parquet/v1/{partition_folder(team, hour)}", f"sample-{half}.parquet"
            if not any(store.files(folder, starting=name)):
                with store.create(f"{folder}/{name}") as path:
                    pl.DataFrame(map(Event.columns, its_events), list(COLUMNS.values()), orient="row").write_parquet(
                        path
                    )
    return hours
