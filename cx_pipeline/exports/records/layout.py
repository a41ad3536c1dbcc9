"""Which part of a message fills which part of the record."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.records.messages import HEADERS, LINE, SIZE, Variable, parse_variable
from cx_pipeline.exports.schema.collections import is_primitive
from cx_pipeline.exports.schema.fields import IfMissing, SchemaField
from cx_pipeline.exports.schema.groups import ParquetGroup
from cx_pipeline.fields.paths import Keys
from cx_pipeline.settings.exports import ExportSettings


@dataclass(frozen=True)
class Part:
    """One source of a record's values. It replaces whatever earlier parts put at `path`."""

    path: Keys
    source: Variable | dict[str, Any]
    """A variable of the message, or a TOML table of constants that is the same for every message."""
    is_json: bool = False


def plan_parts(settings: ExportSettings, root: ParquetGroup, *, bare_records: bool) -> list[Part]:
    """The parts that fill a record, starting with its root."""
    if bare_records:
        return [Part((), LINE, is_json=True)]
    if not settings.json_objects:
        if settings.metadata_group:
            raise SettingsError('metadata_group needs json_objects. Add, for instance, json_objects = ["Payload"].')
        return [Part((), {}), *_message_itself(root)]
    if "*" in settings.json_objects:
        raise SettingsError('json_objects cannot hold "*", since JSON does not mark which fields hold JSON. List them.')
    first, *nested = (parse_variable(entry) if isinstance(entry, str) else entry for entry in settings.json_objects)
    parts = [Part((), first, is_json=isinstance(first, Variable))]
    parts += [Part(tuple(entry.name.split(".")), entry, True) for entry in nested if isinstance(entry, Variable)]
    metadata = list(_metadata(settings, root))
    if not metadata and (settings.metadata_group or settings.metadata_prefix):
        raise SettingsError(
            "the schema has no top-level group named by metadata_group, and no top-level primitive that starts "
            "with metadata_prefix. Correct the setting, or remove it."
        )
    return parts + metadata


def is_message_part(field: SchemaField) -> bool:
    return field.name in (*HEADERS, SIZE.name) or (field.name == "Fields" and isinstance(field.codec, ParquetGroup))


def _message_itself(root: ParquetGroup) -> Iterator[Part]:
    for name, field in root.fields.items():
        if not is_message_part(field):
            raise SettingsError(
                f"without json_objects the schema describes the message itself, which has headers, size and a group "
                f'Fields, but no {name!r}. Set json_objects = ["Payload"], or pass --records if each line is a record.'
            )
        if name == "Fields" and isinstance(field.codec, ParquetGroup):
            yield from (Part((name, child), Variable(child, in_fields=True)) for child in field.codec.fields)
        else:
            yield Part((name,), Variable(name))


def _metadata(settings: ExportSettings, root: ParquetGroup) -> Iterator[Part]:
    def variable(name: str) -> Variable:
        return Variable(name, in_fields=name not in HEADERS)

    prefix = settings.metadata_prefix
    for name, field in root.fields.items():
        if name == settings.metadata_group and isinstance(field.codec, ParquetGroup):
            yield Part((name,), {})
            yield from (Part((name, child), variable(child)) for child in field.codec.fields)
        elif prefix and name.startswith(prefix) and is_primitive(field.codec):
            yield Part((name,), variable(name.removeprefix(prefix)))


def with_supplied(field: SchemaField, paths: set[Keys]) -> SchemaField:
    """The field, with those at `paths` below it marked as supplied and their parents created where missing."""
    if () in paths:
        field, paths = replace(field, supplied=True), paths - {()}
    if not paths:
        return field
    if not isinstance(field.codec, ParquetGroup) or field.codec.by_position:
        raise SettingsError(
            f"{'.'.join(min(paths))!r} cannot be placed inside {field.name!r}, which is not a plain group. "
            f"Declare {field.name!r} as one, or send it whole."
        )
    children = [
        with_supplied(child, {path[1:] for path in paths if path[0] == name})
        for name, child in field.codec.fields.items()
    ]
    return replace(field, codec=ParquetGroup(children), if_missing=IfMissing.EMPTY)


def fields_along(field: SchemaField, path: Keys) -> list[SchemaField] | None:
    """From `field` down to the end of the path. None when the path leaves the schema's groups."""
    found = [field]
    for key in path:
        group = found[-1].codec
        if not isinstance(group, ParquetGroup) or group.by_position or key not in group.fields:
            return None
        found.append(group.fields[key])
    return found


def is_below(path: Keys, ancestor: Keys) -> bool:
    """True for the ancestor itself too."""
    return path[: len(ancestor)] == ancestor
