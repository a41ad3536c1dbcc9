"""Fetches a few columns of a Parquet file that may have thousands."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow.parquet as pq

from cx_pipeline.storage.store import ByteRanges, Store, StoredFile


def local_columns(
    store: Store, file: StoredFile, is_wanted: Callable[[str], bool], only: int | None = None
) -> AbstractContextManager[Path]:
    """A local path from which the wanted columns can be read, in all row groups or `only` one.

    A nested column's name is its dotted path.
    """

    def ranges(path: Path) -> ByteRanges:
        footer = pq.read_metadata(path)
        indexes = [index for index, column in enumerate(footer.schema) if is_wanted(column.path)]
        groups = range(footer.num_row_groups) if only is None else [only]
        chunks = (footer.row_group(group).column(index) for group in groups for index in indexes)
        # Writers spell "no dictionary page" as 0 or as nothing.
        return [
            (
                min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0),
                chunk.total_compressed_size,
            )
            for chunk in chunks
        ]

    return store.local_parquet(file, ranges)
