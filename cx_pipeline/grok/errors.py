"""The error of this package."""

from cx_pipeline.errors import UsageError


class GrokError(UsageError):
    """A pattern or a definition cannot be used."""
