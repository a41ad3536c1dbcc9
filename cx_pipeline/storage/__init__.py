"""The one boundary to storage. Everything above it treats a folder and an S3 prefix alike."""

from pathlib import Path

from cx_pipeline.settings.section import S3Connection, check_folder
from cx_pipeline.storage.local import LocalStore
from cx_pipeline.storage.store import Store, StoredFile

__all__ = ["Store", "StoredFile", "open_store"]


def open_store(location: str, connection: S3Connection | None = None) -> Store:
    """Touches neither disk nor network."""
    if not location.startswith("s3://"):
        check_folder(location)
        return LocalStore(Path(location))
    from cx_pipeline.storage.s3 import S3Store  # boto3 is slow to import, and local runs never need it

    return S3Store(location, connection or S3Connection())
