"""An S3 prefix as a store, on AWS or any compatible server."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from botocore import exceptions
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from cx_pipeline.errors import CredentialsError, StorageError
from cx_pipeline.settings.section import S3Connection
from cx_pipeline.storage.aws import explained_aws_errors
from cx_pipeline.storage.bucket_rules import COLD_CLASSES, harmful_rules
from cx_pipeline.storage.local import explained_os_errors
from cx_pipeline.storage.s3_client import Client, aws_environment, forget_clients, shared_client
from cx_pipeline.storage.store import ByteRanges, Store, StoredFile

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

_KEY_TAKEN = {"PreconditionFailed", "ConditionalRequestConflict"}  # the second while the other PUT is under way
_DELETE_BATCH = 1000
_TAIL_BYTES = 512 << 10  # holds the footer of a typical file, and the whole of a small one
_PART_BYTES = 16 << 20
_GAP_BYTES = 64 << 10  # cheaper to read through than to ask again
_PARALLEL_PARTS = 4


@contextmanager
def _explained(action: str, target: str) -> Iterator[None]:
    try:
        with explained_aws_errors(action, target):
            yield
    except CredentialsError:
        forget_clients()
        raise


class S3Store(Store):
    def __init__(self, url: str, connection: S3Connection) -> None:
        self.url = url.rstrip("/")
        self._connection = connection
        self._bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    @cached_property
    def _environment(self) -> frozenset[tuple[str, str]]:
        return aws_environment()

    @property
    def _connected(self) -> Client:
        return shared_client(self._connection, self._environment)

    @property
    def _client(self) -> "S3Client":
        return self._connected.s3

    def child(self, folder: str) -> "S3Store":
        return S3Store(self.url_of(folder), self._connection)

    def files(self, folder: str = "", starting: str = "", after: str = "") -> Iterator[StoredFile]:
        for page in self._pages(folder, starting, **({"StartAfter": self._prefix + after} if after else {})):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):  # consoles make folders as empty objects
                    yield StoredFile(
                        key=item["Key"].removeprefix(self._prefix),
                        size=item["Size"],
                        version=item["ETag"].strip('"'),
                        modified=item["LastModified"].timestamp(),
                        cold=item.get("StorageClass") in COLD_CLASSES,
                    )

    def folders(self, folder: str = "") -> list[str]:
        pages = self._pages(folder, Delimiter="/")
        return sorted(item["Prefix"].split("/")[-2] for page in pages for item in page.get("CommonPrefixes", ()))

    def _pages(self, folder: str, starting: str = "", **options: Any) -> Iterator["ListObjectsV2OutputTypeDef"]:
        prefix = self._prefix + (f"{folder}/" if folder else "") + starting
        with _explained("list", self.url_of(folder)):
            yield from self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, **options
            )

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        with _explained("read", self.url_of(key)):
            body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]
            with closing(body):
                yield cast(BinaryIO, body)

    @contextmanager
    def local_parquet(self, file: StoredFile, wanted: Callable[[Path], ByteRanges]) -> Iterator[Path]:
        """A sparse temporary file: only the fetched ranges take space, and offsets stay as the footer gives them."""
        with tempfile.NamedTemporaryFile(prefix="cx_pipeline-", suffix=".parquet") as copy:
            descriptor = copy.fileno()
            fetched_from = max(0, file.size - _TAIL_BYTES)
            self._fetch(file, descriptor, fetched_from, file.size)
            if fetched_from:
                tail = os.pread(descriptor, 8, file.size - 8)
                footer_start = file.size - 8 - int.from_bytes(tail[:4], "little")
                if tail.endswith(b"PAR1") and 0 <= footer_start < fetched_from:
                    self._fetch(file, descriptor, footer_start, fetched_from)
                    fetched_from = footer_start
                os.pwrite(descriptor, b"PAR1", 0)
                parts = _parts(wanted(Path(copy.name)), fetched_from)
                with ThreadPoolExecutor(_PARALLEL_PARTS) as pool:
                    list(pool.map(lambda part: self._fetch(file, descriptor, *part), parts))
            yield Path(copy.name)

    def _fetch(self, file: StoredFile, descriptor: int, start: int, end: int) -> None:
        if start < end:
            with (
                explained_os_errors("write to", tempfile.gettempdir()),
                _explained("read", self.url_of(file.key)),
            ):
                self._copy_range(file, descriptor, start, end)

    # botocore retries a request, but not a body that breaks off.
    @retry(
        retry=retry_if_exception_type(
            (exceptions.ReadTimeoutError, exceptions.ResponseStreamingError, exceptions.IncompleteReadError)
        ),
        stop=stop_after_attempt(4),
        reraise=True,
    )
    def _copy_range(self, file: StoredFile, descriptor: int, start: int, end: int) -> None:
        reply = self._client.get_object(
            Bucket=self._bucket,
            Key=self._prefix + file.key,
            Range=f"bytes={start}-{end - 1}",
            IfMatch=f'"{file.version}"',
        )
        with closing(reply["Body"]) as body:
            for chunk in body.iter_chunks(1 << 20):
                while chunk:
                    written = os.pwrite(descriptor, chunk, start)
                    start, chunk = start + written, chunk[written:]

    def write(self, key: str, data: bytes) -> None:
        with _explained("write", self.url_of(key)):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data)

    def write_new(self, key: str, data: bytes) -> bool:
        with _explained("write", self.url_of(key)):
            try:
                self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data, IfNoneMatch="*")
            except exceptions.ClientError as error:
                if error.response.get("Error", {}).get("Code") not in _KEY_TAKEN:
                    raise
                return False
        return True

    @contextmanager
    def create(self, key: str) -> Iterator[Path]:
        with (
            explained_os_errors("write", self.url_of(key)),
            tempfile.TemporaryDirectory(prefix="cx_pipeline-") as folder,
        ):
            yield Path(folder, "upload")
            self.move_in(Path(folder, "upload"), key)

    def move_in(self, path: Path, key: str) -> None:
        with _explained("write", self.url_of(key)), path.open("rb") as body:
            self._client.upload_fileobj(body, self._bucket, self._prefix + key)
        path.unlink()

    def delete(self, keys: Iterable[str]) -> None:
        remaining = list(keys)
        for start in range(0, len(remaining), _DELETE_BATCH):
            batch = remaining[start : start + _DELETE_BATCH]
            with _explained("delete from", self.url):
                reply = self._client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._prefix + key} for key in batch], "Quiet": True},
                )
            if failures := reply.get("Errors"):  # the request succeeds even when its keys fail
                raise StorageError(f"Cannot delete s3://{self._bucket}/{failures[0]['Key']}: {failures[0]['Code']}.")

    def region(self) -> str | None:
        with _explained("open", self.url):
            return self._connected.region_of(self._bucket)

    def harmful_rules(self) -> list[str]:
        with _explained("read the settings of", self.url):
            return list(harmful_rules(self._client, self._bucket, self._prefix))

    def engine_options(self) -> dict[str, str]:
        """The engines have credential chains of their own. Handing them boto3's answer keeps one identity."""
        with _explained("open", self.url):
            return self._connected.engine_options(self._bucket)


def _parts(ranges: ByteRanges, limit: int) -> ByteRanges:
    """The starts and ends of the requests that cover the ranges below `limit`."""
    spans: list[list[int]] = []
    for offset, length in sorted(ranges):
        if spans and offset - spans[-1][1] <= _GAP_BYTES:
            spans[-1][1] = max(spans[-1][1], offset + length)
        else:
            spans.append([offset, offset + length])
    return [
        (start, min(start + _PART_BYTES, end, limit))
        for first, end in spans
        for start in range(first, min(end, limit), _PART_BYTES)
    ]
