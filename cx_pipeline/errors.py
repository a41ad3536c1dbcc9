"""Errors that a user can act on. Each message names the cause and the way out, and is shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class CxError(Exception):
    """Base of every error that is the input's or the environment's, not the program's."""


class UsageError(CxError, ValueError):
    """An argument makes no sense: a bad hour, field path or table name."""


class GrokError(UsageError):
    """A Grok pattern or definition cannot be used."""


class SettingsError(CxError):
    """The settings cannot be read, or contradict each other."""


class StorageError(CxError):
    """A folder or bucket cannot be listed, read or written."""


class FileVanishedError(StorageError):
    """A file was deleted or replaced after it was listed. Listing again usually cures it."""


class DeniedError(StorageError):
    """The server knows the user, and refuses the request."""


class ColdFileError(StorageError):
    """A file must be restored before it can be read."""


class CredentialsError(StorageError):
    """There are no credentials, or the server does not accept them."""


class NoArchiveError(StorageError):
    """The source can be listed, and holds no archive."""


class UnreadableFileError(CxError):
    """A source file is cut off, in cold storage, denied, or not an archive file."""


class LakeError(CxError):
    """The lake cannot serve the request: a table is missing, or belongs to another source."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the known word nearest to `word`; empty when nothing is known."""
    nearest = get_close_matches(word, list(known), n=1, cutoff=0)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
