"""Lets DuckDB read S3 through PyArrow, since its own S3 support is an extension that it would have to download."""

from typing import Any

from fsspec.implementations.arrow import ArrowFSWrapper  # type: ignore[import-untyped]
from pyarrow.fs import S3FileSystem

from cx_pipeline.storage import Store


class BucketFiles(ArrowFSWrapper):  # type: ignore[misc]
    """One store's bucket, under a protocol of its own: the source and the lake may need different credentials."""

    cachable = False

    def __init__(self, protocol: str, store: Store) -> None:
        options = store.engine_options()
        super().__init__(
            S3FileSystem(
                access_key=options["aws_access_key_id"],
                secret_key=options["aws_secret_access_key"],
                session_token=options.get("aws_session_token"),
                region=options["aws_region"],
                endpoint_override=options.get("aws_endpoint_url"),
            )
        )
        self._protocol = protocol

    @property
    def protocol(self) -> str:
        return self._protocol

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.split("://", 1)[-1]

    def glob(self, path: str, **_: Any) -> list[str]:
        """Every path names one file, so nothing is listed."""
        return [path]
