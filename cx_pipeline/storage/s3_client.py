"""A boto3 client for S3, and what Polars and PyArrow must be told to reach the same server as the same user."""

import base64
import hashlib
import os
import random
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from botocore import UNSIGNED, exceptions
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from cx_pipeline.settings.section import S3ClientOptions, S3Connection
from cx_pipeline.storage.aws import client_config, open_session

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_AWS_HOST = re.compile(r"\.amazonaws\.(com|com\.cn|eu)(/|$)")
_AWS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_THROTTLED_TRIES = 8
_LONGEST_PAUSE = 10
_lock = threading.Lock()


class Client:
    def __init__(self, connection: S3Connection) -> None:
        self._session, self._options = open_session(connection), S3ClientOptions.of(connection)
        self._regions: dict[str, str | None] = {}
        self._endpoints: dict[str, str] = {}
        self._lock = threading.RLock()
        self.s3 = self._new_client()
        self._is_aws = bool(_AWS_HOST.search(self.s3.meta.endpoint_url))
        if not self._is_aws:  # other servers refuse, or do not know, the checksums that boto3 sends by default
            self.s3 = self._new_client(
                request_checksum_calculation="when_required", response_checksum_validation="when_required"
            )
            self.s3.meta.events.register("before-sign.s3.DeleteObjects", _use_md5)
        if "total_max_attempts" not in getattr(self.s3.meta.config, "retries", {}):  # the user has set no limit
            self.s3.meta.events.register("needs-retry.s3", _pause_if_throttled)  # type: ignore[arg-type]

    def _new_client(self, **settings: Any) -> "S3Client":
        options = self._options
        if options.max_attempts is not None:
            settings["retries"] = {"mode": "standard", "total_max_attempts": options.max_attempts}
        if options.unsigned:
            settings["signature_version"] = UNSIGNED
        config = client_config().merge(Config(**settings))
        return self._session.client(
            "s3", endpoint_url=options.endpoint_url, use_ssl=options.use_ssl, verify=options.verify, config=config
        )

    def region_of(self, bucket: str) -> str | None:
        """Asked once for a bucket. AWS names the region even in a refusal."""
        with self._lock:
            if bucket not in self._regions:
                reply: Mapping[str, Any]
                try:
                    reply = self.s3.head_bucket(Bucket=bucket)
                except exceptions.ClientError as error:
                    reply = error.response
                    if reply["ResponseMetadata"]["HTTPStatusCode"] not in (301, 403):
                        raise
                self._regions[bucket] = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
            return self._regions[bucket]

    def engine_options(self, bucket: str) -> dict[str, str]:
        """Polars fills whatever is left out from the environment, so even what has its usual value is named."""
        region, endpoint = self.s3.meta.region_name.replace("aws-global", "us-east-1"), self.s3.meta.endpoint_url
        if self._is_aws:  # boto3 follows AWS's redirect to a bucket's region. The engines must be told it.
            region = self.region_of(bucket) or region
            endpoint = self._endpoint_in(region)
        # FIPS endpoints need the bucket in the host's name, where no certificate covers a name with dots.
        if in_host := self._is_aws and bool(re.fullmatch(r"[a-z0-9-]+", bucket)):
            endpoint = endpoint.replace("://", f"://{bucket}.")
        switches = {
            "aws_virtual_hosted_style_request": in_host,
            "aws_skip_signature": self._options.unsigned,
            "aws_allow_http": endpoint.startswith("http://"),
            "aws_allow_invalid_certificates": self._options.verify is False,
        }
        return {
            "aws_region": region,
            "aws_endpoint_url": endpoint,
            "aws_endpoint_url_s3": endpoint,
            **{name: str(is_on).lower() for name, is_on in switches.items()},
            **({} if self._options.unsigned else self._keys()),
        }

    def _endpoint_in(self, region: str) -> str:
        with self._lock:
            if region not in self._endpoints:
                options = self._options
                client = self._session.client("s3", region, use_ssl=options.use_ssl, endpoint_url=options.endpoint_url)
                self._endpoints[region] = client.meta.endpoint_url
            return self._endpoints[region]

    def _keys(self) -> dict[str, str]:
        """Those of this moment: boto3 renews them some minutes before they expire."""
        if (credentials := self._session.get_credentials()) is None:
            raise exceptions.NoCredentialsError
        keys = credentials.get_frozen_credentials()
        names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
        return {
            name: key for name, key in zip(names, (keys.access_key, keys.secret_key, keys.token), strict=True) if key
        }


def aws_environment() -> frozenset[tuple[str, str]]:
    return frozenset((name, os.environ[name]) for name in os.environ if name.startswith(("AWS_", "HOME")))


def shared_client(connection: S3Connection, environment: frozenset[tuple[str, str]]) -> Client:
    """A client takes a tenth of a second to make, so one serves for as long as what configures it stands."""
    written = []
    for variable, default in _AWS_FILES.items():
        with suppress(OSError, RuntimeError):  # no such file, or no home
            written.append(Path(os.environ.get(variable, default)).expanduser().stat().st_mtime_ns)
    with _lock:
        return _cached_client(connection, environment, *written)


def forget_clients() -> None:
    """Makes the next request look for credentials again."""
    _cached_client.cache_clear()


@lru_cache(maxsize=8, typed=True)
def _cached_client(connection: S3Connection, *_: object) -> Client:
    return Client(connection)


def _use_md5(request: AWSRequest, **_: object) -> None:
    """A delete must carry a checksum, and this is the one that every server knows."""
    for name in "x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm", "Content-MD5":
        del request.headers[name]
    body: Any = request.body
    request.headers["Content-MD5"] = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


def _pause_if_throttled(response: Any, attempts: int, **_: object) -> float | None:
    """S3 takes a while to scale up, which is longer than botocore's three tries last."""
    if response and response[0].status_code in (429, 503) and attempts < _THROTTLED_TRIES:
        return random.uniform(0, min(2**attempts / 4, _LONGEST_PAUSE))
    return None
