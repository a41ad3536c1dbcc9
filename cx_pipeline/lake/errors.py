"""What goes wrong in a lake, and which of it is cured by trying again."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import polars as pl
from deltalake.exceptions import DeltaError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from cx_pipeline.errors import FileVanishedError, LakeError, StorageError

Result = TypeVar("Result")

PLAN_TRIES = 12

_NOT_FOUND = re.compile(r"No such file or directory|404 Not Found|NoSuchKey|Object at location .* not found")
_BROKEN_PARQUET = re.compile(r"parquet: |File out of specification")
_REFUSED = re.compile(r"400 Bad Request|401 Unauthorized|403 Forbidden")
_FULL = "No space left on device"
_log = logging.getLogger(__name__)


class ConflictError(LakeError):
    """Another run committed first."""


def with_retries(work: Callable[[], Result], refresh: Callable[[], object], tries: int = PLAN_TRIES) -> Result:
    """Starts `work` over, after `refresh`, when it meets a conflict or a file that has been replaced or has expired."""

    def before_retry(state: RetryCallState) -> None:
        _log.info("Trying again. %s", state.outcome and state.outcome.exception())
        refresh()

    retrying = Retrying(
        retry=retry_if_exception_type((ConflictError, FileVanishedError)),
        stop=stop_after_attempt(tries),
        wait=wait_random_exponential(multiplier=0.02, max=0.5),
        before_sleep=before_retry,
        reraise=True,
    )
    return retrying(work)


@contextmanager
def explained_engine_errors(url: str) -> Iterator[None]:
    """Turns the failures of deltalake and Polars on lake files into errors that a user can act on."""
    try:
        yield
    except (OSError, DeltaError, pl.exceptions.ComputeError) as error:
        # A server's reply can repeat the access key, so its body is left out.
        cause = " ".join(re.split(r"<\?xml|<Error>", str(error))[0].split())[:400].rstrip(". :")
        if isinstance(error, FileNotFoundError) or _NOT_FOUND.search(cause):
            raise FileVanishedError(f"A file of {url} is gone: {cause}.") from None
        if _FULL in cause:
            raise StorageError(f"Cannot write {url}: {_FULL}. Free some space and run again.") from None
        if _REFUSED.search(cause):  # the answer to a HEAD has no body, so it gives no reason
            raise StorageError(
                f"Cannot use {url}: {cause}. The credentials may have expired, or lack access. Check them."
            ) from None
        if not isinstance(error, pl.exceptions.ComputeError):
            raise StorageError(f"Cannot use {url}: {cause}.") from None
        if _BROKEN_PARQUET.search(cause):
            raise LakeError(f"A file of {url} is damaged: {cause}. Rebuild its hour with `run --force`.") from None
        raise
