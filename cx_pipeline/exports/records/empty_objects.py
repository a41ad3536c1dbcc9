"""`events` stores nothing for an empty object, so a record rebuilt from it may lack one that the schema requires."""

from dataclasses import replace

from cx_pipeline.exports.schema.collections import Map
from cx_pipeline.exports.schema.fields import Field, IfMissing
from cx_pipeline.exports.schema.groups import Group
from cx_pipeline.exports.schema.scalars import JsonText


def restoring_empty_objects(group: Group) -> Group:
    """The group, with a missing required object read as `{}`. Arrays are stored whole, so their rules stay."""
    return Group([_restoring(field) for field in group.fields.values()])


def _restoring(field: Field) -> Field:
    codec = field.codec
    if isinstance(codec, Group) and not codec.by_position:
        codec = restoring_empty_objects(codec)
    elif isinstance(codec, Map):
        codec = Map(codec.key, replace(codec.value, codec=_restoring(codec.value).codec))
    elif not isinstance(codec, JsonText):
        return field
    return replace(field, codec=codec, if_missing=field.if_missing if field.nullable else IfMissing.EMPTY)
