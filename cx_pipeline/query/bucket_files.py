"""Lets DuckDB read S3 through PyArrow, since its own S3 support is an extension that it would have to download."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from threading import get_ident
from typing import Any

from fsspec.implementations.arrow import ArrowFSWrapper  # type: ignore[import-untyped]
from pyarrow.fs import S3FileSystem

from cx_pipeline.errors import FileVanishedError
from cx_pipeline.storage import Store

_SMALL_BYTES = 512 << 10  # one request for all of such a file beats one for its footer and one for each column
_SMALL_FILES_KEPT = 64


class SharedFile:
    """Each thread has a position of its own. DuckDB's threads seek and read one handle with no lock between the two."""

    def __init__(self, read_at: Callable[[int, int], bytes]) -> None:
        self._read_at = read_at
        self._positions: dict[int, int] = {}

    def seek(self, position: int) -> int:
        self._positions[get_ident()] = position
        return position

    def tell(self) -> int:
        return self._positions.get(get_ident(), 0)

    def read(self, size: int) -> bytes:
        content = self._read_at(size, self.tell())
        self.seek(self.tell() + len(content))
        return content

    def close(self) -> None:
        """It holds no connection."""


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
        self._store = store
        self._sizes: dict[str, int] = {}
        self._whole = lru_cache(_SMALL_FILES_KEPT)(self._download)
        self._opened = cache(self.fs.open_input_file)  # each opening is a request

    def add(self, url: str, size: int) -> str:
        """Returns the path for DuckDB, which would otherwise cost six requests for the file's size and age."""
        self._sizes[path := self._strip_protocol(url)] = size
        return f"{self._protocol}://{path}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (path := self._strip_protocol(path)) not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": path, "size": self._sizes[path], "type": "file"}

    def exists(self, path: str, **_: Any) -> bool:
        return self._strip_protocol(path) in self._sizes

    def modified(self, path: str) -> datetime:
        """DuckDB asks only to tell whether its cache is current, and that ends with the query."""
        return datetime.fromtimestamp(0, UTC)

    @property
    def protocol(self) -> str:
        return self._protocol

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.split("://", 1)[-1]

    def _open(self, path: str, mode: str = "rb", **_: Any) -> SharedFile:
        if mode != "rb":
            raise PermissionError(f"{path} is only read.")
        return SharedFile(partial(self._read_at, path))

    def _read_at(self, path: str, size: int, start: int) -> bytes:
        if self._sizes[path] <= _SMALL_BYTES:
            return self._whole(path)[start : start + size]
        return bytes(self._opened(path).read_at(size, start))

    def _download(self, path: str) -> bytes:
        try:
            content = self._store.read(path.removeprefix(self._strip_protocol(self._store.url)).lstrip("/"))
        except FileVanishedError:
            raise FileNotFoundError(path) from None
        if len(content) != self._sizes[path]:
            raise OSError(f"s3://{path} is damaged or was replaced: it should have {self._sizes[path]:,} bytes.")
        return content

    def glob(self, path: str, **_: Any) -> list[str]:
        """Every path names one file, so nothing is listed."""
        return [path]
