"""Reads the lines of a text file, plain or gzip."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from cx_pipeline.errors import UnreadableFileError
from cx_pipeline.storage import open_store

NumberedLine = tuple[int, str]
MAX_LINE_CHARACTERS = 16_000_000
_GZIP_MAGIC = b"\x1f\x8b"


def lines_at(location: str, errors: str = "replace") -> Iterator[NumberedLine]:
    """`numbered_lines` of the file at an absolute path or an `s3://` URL."""
    folder, _, name = location.rpartition("/")
    with open_store(folder or "/").open(name) as stream:
        yield from numbered_lines(stream, location, errors)


def numbered_lines(stream: BinaryIO, name: str, errors: str = "replace") -> Iterator[NumberedLine]:
    """Each line that is not blank, without its ending, and its number from 1. Lazy; `name` is for messages.

    Logs quote what clients sent, so by default a byte that is not UTF-8 reads as U+FFFD, as it does in Athena.
    """
    try:
        with (
            io.BufferedReader(cast(Any, stream)) as buffered,
            io.TextIOWrapper(_unzipped(buffered), encoding="utf-8-sig", errors=errors) as text,
        ):
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UnreadableFileError(
                        f"Line {number} of {name} is longer than {MAX_LINE_CHARACTERS:,} characters. Is it a log file?"
                    )
                if number == 1 and "\0" in line:
                    raise UnicodeError  # UTF-16, or no text at all
                if not line.isspace():
                    yield number, line.removesuffix("\n")
    except UnicodeError:
        raise UnreadableFileError(
            f"{name} is not UTF-8 text. If it is no binary file, save it again as UTF-8."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UnreadableFileError(f"{name} is a damaged gzip file ({error}). Fetch it again.") from None


def _unzipped(stream: io.BufferedReader) -> io.BufferedReader | gzip.GzipFile:
    return gzip.GzipFile(fileobj=stream) if stream.peek().startswith(_GZIP_MAGIC) else stream
