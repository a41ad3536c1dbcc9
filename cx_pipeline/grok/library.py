"""Named patterns: the ones that ship in `patterns/`, and the user's."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from cx_pipeline.errors import GrokError
from cx_pipeline.storage import open_store
from cx_pipeline.text_lines import NumberedLine, lines_at

_FOLDER = Path(__file__).with_name("patterns")
_DEFINITION = re.compile(r"\s*([\w-]+)[ \t]+(\S.*)", re.ASCII)


def read_definitions(text: str, origin: str = "the custom patterns") -> dict[str, str]:
    """`NAME regex` lines, between blank lines and `#` comments. Of a repeated name the last wins."""
    return _definitions(enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1), origin)


def _definitions(lines: Iterable[NumberedLine], origin: str) -> dict[str, str]:
    definitions = {}
    for number, line in lines:
        if found := _DEFINITION.fullmatch(line):
            definitions[found[1]] = found[2]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise GrokError(
                f"Line {number} of {origin} (`{line[:60]}`) is not a definition. "
                "Write a name, a space and a regular expression, or start a comment with #."
            )
    return definitions


def write_definitions(definitions: Mapping[str, str]) -> str:
    return "\n".join(f"{name} {expression}" for name, expression in definitions.items())


def gather_custom_patterns(locations: Iterable[str], text: str) -> str:
    """Pattern files, or folders of them, and then `text`, as one text in which the later definition has won."""
    definitions: dict[str, str] = {}
    for location in locations:
        for file in _files_at(location):
            definitions |= _definitions(lines_at(file, errors="strict"), file)
    return write_definitions(definitions | read_definitions(text))


def _files_at(location: str) -> list[str]:
    """The files of a folder, without hidden ones, or else the location itself."""
    if Path(location).exists() and not Path(location).is_dir():
        return [location]
    folder = open_store(location)
    return sorted(folder.url_of(file.key) for file in folder.files() if "/." not in f"/{file.key}") or [location]


@cache
def _shipped(file_name: str) -> dict[str, str]:
    return read_definitions((_FOLDER / file_name).read_text(encoding="utf-8"), file_name)


def glue_patterns() -> Mapping[str, str]:
    """The names that Glue knows without being told."""
    return _shipped("glue.grok")


@cache
def built_in_patterns() -> Mapping[str, str]:
    return {name: text for file in sorted(_FOLDER.glob("*.grok")) for name, text in _shipped(file.name).items()}
