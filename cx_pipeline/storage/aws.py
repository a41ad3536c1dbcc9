"""Sessions for AWS services, and their failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config

from cx_pipeline.errors import ColdFileError, CredentialsError, DeniedError, FileVanishedError, StorageError
from cx_pipeline.settings.section import S3Connection

_BAD_KEYS = "the credentials were refused. Check the keys or the profile, and renew them if they have expired"
_DENIED = "access is denied. Check the profile, and the IAM policy in docs/operations.md"
_COLD = "it is in cold storage. Restore it first"
_CAUSES = {
    "NoSuchBucket": "the bucket does not exist. Check its name, the region and endpoint_url",
    "AccessDenied": _DENIED,
    "AccessDeniedException": _DENIED,
    "403": _DENIED,
    "InvalidAccessKeyId": _BAD_KEYS,
    "SignatureDoesNotMatch": _BAD_KEYS,
    "ExpiredToken": _BAD_KEYS,
    "InvalidToken": _BAD_KEYS,
    "ExpiredTokenException": _BAD_KEYS,
    "TokenRefreshRequired": _BAD_KEYS,
    "InvalidObjectState": _COLD,
    "SlowDown": "the server answered SlowDown to every try. Run again, with fewer runs at once",
    "NotImplemented": "the server lacks a part of the S3 API, such as If-None-Match. Upgrade it, or use another",
}
_KINDS = {_BAD_KEYS: CredentialsError, _DENIED: DeniedError, _COLD: ColdFileError}
_VANISHED = {"NoSuchKey", "404", "PreconditionFailed"}


def client_config() -> Config:
    """A new one each time, because botocore writes the environment's retry settings into it."""
    return Config(retries={"mode": "standard"}, max_pool_connections=48, connect_timeout=10)


def open_session(connection: S3Connection) -> boto3.Session:
    return boto3.Session(profile_name=connection.profile, region_name=connection.region)


@contextmanager
def explained_aws_errors(action: str, target: str) -> Iterator[None]:
    failure = f"Cannot {action} {target}"
    try:
        yield
    except exceptions.ClientError as error:
        # The server's own message can repeat the access key, so only its code is shown.
        code = error.response.get("Error", {}).get("Code", "")
        if code in _VANISHED:
            raise FileVanishedError(f"{failure}: it was deleted or replaced.") from None
        cause = _CAUSES.get(code, f"the server answered {code}. Try again, and check the service if it goes on")
        raise _KINDS.get(cause, StorageError)(f"{failure}: {cause}.") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise CredentialsError(
            f"{failure}: no AWS credentials were found. "
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from None
    except exceptions.ConnectionError as error:
        raise StorageError(f"{failure}: {error}. Check the network and endpoint_url.") from None
    except (exceptions.BotoCoreError, Boto3Error) as error:
        raise StorageError(f"{failure}: {error}") from None
