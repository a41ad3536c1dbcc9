"""An S3 prefix as a store, on AWS or any compatible server."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import boto3
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from cx_pipeline.errors import StorageError
from cx_pipeline.settings.section import S3ClientOptions, S3Connection
from cx_pipeline.storage.aws import client_config, explained_aws_errors, open_session
from cx_pipeline.storage.local import explained_os_errors
from cx_pipeline.storage.store import ByteRanges, Store, StoredFile

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

_COLD_CLASSES = {"GLACIER", "DEEP_ARCHIVE"}
_KEY_TAKEN = {"PreconditionFailed", "ConditionalRequestConflict"}  # the second while the other PUT is under way
_DELETE_BATCH = 1000
_TAIL_BYTES = 512 << 10  # holds the footer of a typical file, and the whole of a small one
_PART_BYTES = 16 << 20
_GAP_BYTES = 64 << 10  # cheaper to read through than to ask again
_PARALLEL_PARTS = 4
_ENVIRONMENT = ("AWS_", "HOME")


@lru_cache(maxsize=8, typed=True)
def _connect(connection: S3Connection, environment: frozenset[tuple[str, str]]) -> tuple[boto3.Session, "S3Client"]:
    """A client takes a tenth of a second to make, so one serves for as long as what configures it stands."""
    session, options = open_session(connection), S3ClientOptions.of(connection)
    config = client_config()
    if options.max_attempts is not None:
        config = config.merge(Config(retries={"mode": "standard", "total_max_attempts": options.max_attempts}))
    if options.unsigned:
        config = config.merge(Config(signature_version=UNSIGNED))
    return session, session.client(
        "s3", endpoint_url=options.endpoint_url, use_ssl=options.use_ssl, verify=options.verify, config=config
    )


class S3Store(Store):
    def __init__(self, url: str, connection: S3Connection) -> None:
        self.url = url.rstrip("/")
        self._connection = connection
        self._bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    @cached_property
    def _connected(self) -> tuple[boto3.Session, "S3Client"]:
        environment = frozenset((name, os.environ[name]) for name in os.environ if name.startswith(_ENVIRONMENT))
        return _connect(self._connection, environment)

    @property
    def _client(self) -> "S3Client":
        return self._connected[1]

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
                        cold=item.get("StorageClass") in _COLD_CLASSES,
                    )

    def folders(self, folder: str = "") -> list[str]:
        pages = self._pages(folder, Delimiter="/")
        return sorted(item["Prefix"].split("/")[-2] for page in pages for item in page.get("CommonPrefixes", ()))

    def _pages(self, folder: str, starting: str = "", **options: Any) -> Iterator["ListObjectsV2OutputTypeDef"]:
        prefix = self._prefix + (f"{folder}/" if folder else "") + starting
        with explained_aws_errors("list", self.url_of(folder)):
            yield from self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, **options
            )

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        with explained_aws_errors("read", self.url_of(key)):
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
                explained_aws_errors("read", self.url_of(file.key)),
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
        with explained_aws_errors("write", self.url_of(key)):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data)

    def write_new(self, key: str, data: bytes) -> bool:
        with explained_aws_errors("write", self.url_of(key)):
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
        with explained_aws_errors("write", self.url_of(key)), path.open("rb") as body:
            self._client.upload_fileobj(body, self._bucket, self._prefix + key)
        path.unlink()

    def delete(self, keys: Iterable[str]) -> None:
        remaining = list(keys)
        for start in range(0, len(remaining), _DELETE_BATCH):
            batch = remaining[start : start + _DELETE_BATCH]
            with explained_aws_errors("delete from", self.url):
                reply = self._client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._prefix + key} for key in batch], "Quiet": True},
                )
            if failures := reply.get("Errors"):  # the request succeeds even when its keys fail
                raise StorageError(f"Cannot delete s3://{self._bucket}/{failures[0]['Key']}: {failures[0]['Code']}.")

    def engine_options(self) -> dict[str, str]:
        """The engines have credential chains of their own. Handing them boto3's answer keeps one identity."""
        client = S3ClientOptions.of(self._connection)
        with explained_aws_errors("open", self.url):
            options = {"aws_skip_signature": "true"} if client.unsigned else self._keys()
            options["aws_region"] = self._region
            if endpoint := self._custom_endpoint:
                options["aws_endpoint_url"] = endpoint
        if not client.use_ssl or options.get("aws_endpoint_url", "").startswith("http://"):
            options["aws_allow_http"] = "true"
        if client.verify is False:
            options["aws_allow_invalid_certificates"] = "true"
        return options

    def _keys(self) -> dict[str, str]:
        if (credentials := self._connected[0].get_credentials()) is None:
            raise exceptions.NoCredentialsError
        keys = credentials.get_frozen_credentials()
        names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
        return {
            name: key for name, key in zip(names, (keys.access_key, keys.secret_key, keys.token), strict=True) if key
        }

    @property
    def _custom_endpoint(self) -> str | None:
        endpoint = self._client.meta.endpoint_url
        return self._connection.endpoint_url or (None if ".amazonaws.com" in endpoint else endpoint)

    @cached_property
    def _region(self) -> str:
        """boto3 follows AWS's redirect to a bucket's region. The engines must be told it."""
        if self._custom_endpoint:
            return self._client.meta.region_name.replace("aws-global", "us-east-1")
        reply = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
        return reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", self._client.meta.region_name)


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
