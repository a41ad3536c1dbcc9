"""A starting schema and settings for one application's events."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cx_pipeline.errors import UsageError
from cx_pipeline.exports.schema.building import MAX_DEPTH
from cx_pipeline.exports.schema.syntax import BARE_NAME, QUOTED_NAME
from cx_pipeline.fields.kinds import LONG_RANGE
from cx_pipeline.fields.names import hive_name
from cx_pipeline.fields.paths import parse_path
from cx_pipeline.plain_text import toml_string

DraftField = tuple[str, str, Sequence[Any]]
"""A field path, its kind, and for the kind `json` some decoded sample values."""

_DECLARATIONS = {"string": "binary {} (STRING)", "long": "int64 {}", "double": "double {}", "boolean": "boolean {}"}
_KINDS = {str: "string", float: "double", bool: "boolean", dict: "object", list: "array"}
_INDENT = "    "
_METADATA_FIELDS = (
    "optional int64 Timestamp (TIMESTAMP(NANOS,true));",
    *(f"optional binary {name} (STRING);" for name in ("subsystemname", "severity", "logid")),
)


@dataclass(frozen=True)
class Draft:
    schema: str
    settings: str
    """An `[exports.NAME]` section that holds the schema, to paste into the settings file."""


@dataclass
class _Shape:
    """The kinds, keys and array items that were seen at one path."""

    kinds: dict[str, None] = field(default_factory=dict)
    """In order of first sight."""
    children: dict[str, "_Shape"] = field(default_factory=dict)
    items: "_Shape | None" = None

    def child(self, key: str) -> "_Shape":
        self.kinds["object"] = None
        return self.children.setdefault(key, _Shape())

    def item(self) -> "_Shape":
        self.kinds["array"] = None
        self.items = self.items or _Shape()
        return self.items

    def see(self, value: Any) -> None:
        if value is None:
            self.kinds["null"] = None
            return
        self.kinds[_KINDS.get(type(value)) or ("long" if value in LONG_RANGE else "wide integer")] = None
        if isinstance(value, dict):
            for key, child in value.items():
                self.child(key).see(child)
        elif isinstance(value, list):
            for item in value:
                self.item().see(item)


def draft_schema(fields: Iterable[DraftField], application: str, name: str | None = None) -> Draft:
    """Only `data` paths count. Of a path's several kinds the first given wins, so give the commonest first."""
    root = _Shape()
    for path, kind, samples in fields:
        root_name, *keys = parse_path(path)
        if root_name != "data" or not keys:
            continue
        shape = root
        for key in keys:
            shape = shape.child(key)
        if kind == "json":
            for sample in samples:
                shape.see(sample)
        elif kind.startswith("list<"):
            shape.item().kinds[kind[5:-1]] = None
        else:
            shape.kinds[kind] = None
    if not root.children:
        raise UsageError(f"The events of {application!r} have no data fields, so there is no schema to draft.")

    name = name or (re.sub("^[^a-z]*", "", hive_name(application))[:100] + "_export").lstrip("_")
    group = "metadata"
    while group in map(hive_name, root.children):
        group = f"event_{group}"
    body = [*_block(f"required group {group}", _METADATA_FIELDS), *_members(root, 1)]
    schema = "\n".join(_block(f"message {name}", body)) + "\n"
    return Draft(schema, _settings(name, application, group, schema))


def _block(heading: str, lines: Iterable[str], remark: str = "") -> list[str]:
    return [f"{heading} {{{remark}", *(_INDENT + line for line in lines), "}"]


def _members(shape: _Shape, depth: int) -> Iterator[str]:
    columns: set[str] = set()
    for key, child in shape.children.items():
        if not re.fullmatch(QUOTED_NAME, f'"{key}"') or "'''" in key or not key.isprintable():
            yield f"# Left out, since a schema cannot spell it: {key.replace(chr(39), '')!a}"
        elif hive_name(key) in columns:
            yield f"# Left out, since another key is also {hive_name(key)} under hive_compatible: {key}"
        else:
            columns.add(hive_name(key))
            yield from _declaration(key if re.fullmatch(BARE_NAME, key) else f'"{key}"', child, depth)


def _declaration(name: str, shape: _Shape, depth: int) -> list[str]:
    kinds = [kind for kind in shape.kinds if kind != "null"] or ["string"]
    if "double" in kinds:
        kinds = list(dict.fromkeys("double" if kind == "long" else kind for kind in kinds))
    if "wide integer" in kinds and "long" in kinds:
        kinds.remove("long")
    kind, *others = kinds
    remark = f"  # also seen, and would be rejected: {', '.join(others)}" if others else ""
    if kind in _DECLARATIONS:
        return [f"optional {_DECLARATIONS[kind].format(name)};{remark}"]
    if kind == "wide integer":
        return [f"optional binary {name} (DECIMAL(38,0));{remark}"]
    if depth < MAX_DEPTH - 2:
        if kind == "object" and (members := _usable_members(shape, depth)):
            return _block(f"optional group {name}", members, remark)
        if kind == "array" and (items := shape.items):
            if list(items.kinds) == ["object"] and (members := _usable_members(items, depth)):
                return _block(f"repeated group {name}", members, remark)
            if len(set(items.kinds) - {"null"} - ({"long"} if "double" in items.kinds else set())) <= 1:
                entry = _block("repeated group list", _declaration("element", items, depth + 2))
                return _block(f"optional group {name} (LIST)", entry, remark)
    return [f"optional binary {name} (JSON);{remark}"]


def _usable_members(shape: _Shape, depth: int) -> list[str]:
    """Returns no lines if every member is left out, because a group cannot be empty."""
    members = list(_members(shape, depth + 1))
    return [] if all(line.startswith("#") for line in members) else members


def _settings(name: str, application: str, metadata_group: str, schema: str) -> str:
    matcher = "Type == '{}'".format(re.sub(r"[\\']", r"\\\g<0>", application))
    return f"""\
[exports.{name}]
destination = "exports/{name}"
batch_dir = "batches/{name}"
message_matcher = {toml_string(matcher)}
json_objects = ["Payload"]
metadata_group = "{metadata_group}"
hive_compatible = true
s3_path_dimensions = [{{ name = "event_day", source = "Timestamp", dateformat = "%Y-%m-%d" }}]
parquet_schema = '''
{schema}'''
"""
