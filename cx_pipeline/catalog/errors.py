"""Glue's failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore.exceptions import ClientError, NoRegionError

from cx_pipeline.errors import CxError, SettingsError
from cx_pipeline.storage.aws import explained_aws_errors

_REFUSALS = ("InvalidInputException", "ResourceNumberLimitExceededException", "ValidationException")
_RACES = ("AlreadyExistsException", "ConcurrentModificationException", "EntityNotFoundException")


class CatalogError(CxError):
    """One table cannot be registered. Others still may be."""


class TableChangedError(CatalogError):
    """Another run changed the table after it was read. Reading it again cures that."""


@contextmanager
def explained_glue_errors(action: str, target: str) -> Iterator[None]:
    failure = f"Cannot {action} {target}"
    with explained_aws_errors(action, target):
        try:
            yield
        except NoRegionError:
            raise SettingsError(
                f"{failure}: no region is set. Set AWS_DEFAULT_REGION, or region in [catalog]."
            ) from None
        except ClientError as error:
            code, message = (error.response.get("Error", {}).get(key, "") for key in ("Code", "Message"))
            if code in _RACES:
                raise TableChangedError(f"{failure}: something else is changing it ({code}). Run again.") from None
            if code in _REFUSALS:
                raise CatalogError(f"{failure}: Glue answered: {message}") from None
            if code == "AccessDeniedException":
                raise CatalogError(
                    f"{failure}: glue:{error.operation_name} is denied. docs/athena.md lists the IAM actions to allow."
                ) from None
            raise
