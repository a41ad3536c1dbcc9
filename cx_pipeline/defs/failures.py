"""Shows an error that a user can act on as a Dagster failure with just its message."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from cx_pipeline.errors import CxError


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except CxError as error:
        raise dg.Failure(str(error)) from None
