"""Escapes and quotes text, so that it stays data in a terminal, a spreadsheet, Markdown, TOML or SQL."""

import json
import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKDOWN_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def for_terminal(text: str) -> str:
    """Control characters, escape sequences and direction overrides become visible escapes."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def for_json_line(encoded: str) -> str:
    """JSON text with the same meaning, without the control characters that JSON lets stand."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded)


def json_unescaped(text: str) -> str:
    """What is no JSON escape stays as it is."""
    return _JSON_ESCAPES.sub(lambda run: _SURROGATE.sub("\ufffd", json.loads(f'"{run[0]}"')), text)


def toml_string(text: str) -> str:
    return for_json_line(json.dumps(text, ensure_ascii=False))  # JSON's strings are also TOML's


def sql_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sql_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def hive_string(text: str) -> str:
    """Athena's DDL escapes with backslashes, where standard SQL doubles the quote."""
    return "'" + for_json_line(re.sub(r"['\\]", r"\\\g<0>", text)) + "'"


def hive_identifier(name: str) -> str:
    return f"`{for_terminal(name).replace('`', '``')}`"


def for_markdown(text: str) -> str:
    return _MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", for_terminal(text))


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe stops a cell from running as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def as_code(text: str) -> str:
    """Markdown that shows the text literally, and still reads well where it is not rendered."""
    if (
        re.fullmatch(r"[A-Za-z0-9]+([._, ]+[A-Za-z0-9]+)*", text)
        and "www." not in text
        and not re.search(r"[., ]_|_[., ]", text)
    ):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {for_terminal(text)} {fence}"
