"""Lets DuckDB read S3 through PyArrow, since its own S3 support is an extension that it would have to download."""

import re
from threading import get_ident
from typing import Any

import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper  # type: ignore[import-untyped]
from pyarrow.fs import S3FileSystem

from cx_pipeline.storage import Store


class SharedFile:
    """Each thread has a position of its own. DuckDB's threads seek and read one handle with no lock between the two."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self._positions: dict[int, int] = {}

    def seek(self, position: int) -> int:
        self._positions[get_ident()] = position
        return position

    def tell(self) -> int:
        return self._positions.get(get_ident(), 0)

    def read(self, size: int) -> bytes:
        content: bytes = self._file.read_at(size, self.tell())
        self.seek(self.tell() + len(content))
        return content

    def close(self) -> None:
        self._file.close()


class BucketFiles(ArrowFSWrapper):  # type: ignore[misc]
    """One store's bucket, under a protocol of its own: the source and the lake may need different credentials."""

    cachable = False

    def __init__(self, protocol: str, store: Store) -> None:
        options = store.engine_options()
        endpoint, in_host = options["aws_endpoint_url"], options["aws_virtual_hosted_style_request"] == "true"
        super().__init__(
            S3FileSystem(
                anonymous=options["aws_skip_signature"] == "true",
                access_key=options.get("aws_access_key_id"),
                secret_key=options.get("aws_secret_access_key"),
                session_token=options.get("aws_session_token"),
                region=options["aws_region"],
                # PyArrow puts the bucket in the host's name itself.
                endpoint_override=re.sub(r"://[^.]+\.", "://", endpoint) if in_host else endpoint,
                force_virtual_addressing=in_host,
            )
        )
        self._protocol = protocol

    @property
    def protocol(self) -> str:
        return self._protocol

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.split("://", 1)[-1]

    def _open(self, path: str, mode: str = "rb", **_: Any) -> SharedFile:
        if mode != "rb":
            raise PermissionError(f"{path} is only read.")
        return SharedFile(self.fs.open_input_file(path))

    def glob(self, path: str, **_: Any) -> list[str]:
        """Every path names one file, so nothing is listed."""
        return [path]
