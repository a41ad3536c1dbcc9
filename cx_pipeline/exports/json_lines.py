"""Reads batches of lines from files or an endless standard input, without ever blocking for long."""

import codecs
import gzip
import io
import re
import select
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cx_pipeline.errors import UnreadableFileError
from cx_pipeline.exports.records.messages import BATCH_BYTES, BATCH_MESSAGES
from cx_pipeline.storage.local import explained_os_errors

STANDARD_INPUT = Path("-")
MAX_LINE_BYTES = 32 << 20
_WAIT_SECONDS = 0.1
_REFILL_SECONDS = 0.002  # a pipe holds only 64 KiB, so a busy producer gets a moment to fill the batch
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*(\{|$)")
_FIRST_LINES = 10
_WRONG_ENCODINGS = {
    b"\x1f\x8b": "gzip. Give it a name that ends in .gz, or pipe it through `gzip -dc`",
    codecs.BOM_UTF16_LE: "UTF-16. Save it as UTF-8",
    codecs.BOM_UTF16_BE: "UTF-16. Save it as UTF-8",
}


@dataclass
class Lines:
    """A batch of lines without the blank ones. It may be empty."""

    source: str
    texts: list[bytes]
    numbers: Sequence[int]
    is_idle: bool = False


class InterruptedFileError(UnreadableFileError):
    """A signal ended the run before the end of a file."""


def read_lines(path: Path, stop: threading.Event) -> Iterator[Lines]:
    source = "standard input" if path == STANDARD_INPUT else str(path)
    unfinished = bytearray()
    count = 0

    def batches(ending: bytes) -> Iterator[Lines]:
        nonlocal count
        texts = io.BytesIO(ending).readlines() or [b""]
        texts[0] = bytes(unfinished) + texts[0]
        if not count:
            texts[0] = _without_byte_order_mark(texts[0], source)
            if _ARRAY_OF_OBJECTS.match(b"".join(texts[:_FIRST_LINES])):
                raise UnreadableFileError(
                    f"{source} is one JSON array, and not JSON Lines, which has one object on each line. "
                    "Convert it, as with `jq -c '.[]'`."
                )
        numbers: Sequence[int] = range(count + 1, count + 1 + len(texts))
        count += len(texts)
        if not texts[0] or any(map(bytes.isspace, texts)):
            numbers = [number for number, text in zip(numbers, texts, strict=True) if text.strip()]
            texts = [text for text in texts if text.strip()]
        for start in range(0, len(texts), BATCH_MESSAGES):
            yield Lines(source, texts[start : start + BATCH_MESSAGES], numbers[start : start + BATCH_MESSAGES])

    try:
        with explained_os_errors("read", source):
            for chunk in _chunks(path, stop):
                end = chunk.rfind(b"\n") + 1
                if end:
                    yield from batches(chunk[:end])
                    unfinished.clear()
                yield Lines(source, [], [], is_idle=not chunk)
                if len(unfinished) <= MAX_LINE_BYTES:
                    unfinished += chunk[end:]
                if stop.is_set() and path != STANDARD_INPUT and path.is_file():
                    raise InterruptedFileError(f"Stopped after line {count} of {source}. The rest was not read.")
    except (EOFError, zlib.error) as error:
        raise UnreadableFileError(f"{source} is cut off or damaged after line {count}: {error}.") from None
    yield from batches(b"")


def _without_byte_order_mark(line: bytes, source: str) -> bytes:
    if problem := _WRONG_ENCODINGS.get(line[:2]):
        raise UnreadableFileError(f"{source} is {problem}.")
    return line.removeprefix(codecs.BOM_UTF8)


def _chunks(path: Path, stop: threading.Event) -> Iterator[bytes]:
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as unzipped:
            yield from iter(lambda: unzipped.read(BATCH_BYTES), b"")
        return
    with io.FileIO(sys.stdin.fileno(), closefd=False) if path == STANDARD_INPUT else io.FileIO(path) as stream:
        is_last = False
        while not is_last:
            is_last = stop.is_set()  # one more read takes what was already in the pipe
            pieces: list[bytes] = []
            size, timeout = 0, _WAIT_SECONDS
            while size < BATCH_BYTES and len(pieces) < 256 and select.select([stream], [], [], timeout)[0]:
                if not (piece := stream.read(BATCH_BYTES - size)):
                    is_last = True
                    break
                pieces.append(piece)
                size, timeout = size + len(piece), _REFILL_SECONDS
            yield b"".join(pieces)
