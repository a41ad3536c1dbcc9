"""The one boundary to storage. Everything above it treats a folder and an S3 prefix alike."""

from cx_pipeline.storage.opening import open_store
from cx_pipeline.storage.store import Store, StoredFile

__all__ = ["Store", "StoredFile", "open_store"]
