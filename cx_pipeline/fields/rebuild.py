"""Puts an event's fields back together as nested JSON."""

from typing import Any

import msgspec
import polars as pl

from cx_pipeline.fields.fixed_columns import ENVELOPE
from cx_pipeline.fields.kinds import to_json
from cx_pipeline.fields.paths import is_within, parse_path
from cx_pipeline.fields.resolver import Resolver, envelope_text


def rebuild_json(events: pl.DataFrame, resolver: Resolver, root: str, *, with_envelope: bool = False) -> pl.Series:
    """For each stored row, the JSON text of everything stored below the root; `{}` when there is nothing.

    `with_envelope` puts the fixed columns back too, such as `severity` below `metadata`.
    """
    events = resolver.originals(events)
    present = {column.name for column in events if column.null_count() < len(column)}
    tree: dict[str, Any] = {}
    for name in ENVELOPE.get(root, ()) if with_envelope else ():
        if name in present:
            tree.setdefault("children", {})[name] = {"fixed": [to_json(envelope_text(name), "string")]}
    for path in resolver.columns.paths:
        if is_within(path, root) and (
            stored := {kind: name for kind, name in resolver.columns.of_path(path).items() if name in present}
        ):
            node = tree
            for key in parse_path(path)[1:]:
                node = node.setdefault("children", {}).setdefault(key, {})
            node["values"] = [to_json(pl.col(name), kind) for kind, name in stored.items()]
    texts = events.with_columns(rebuilt=_value(tree).fill_null("{}") if tree else pl.lit("{}"))["rebuilt"]
    if "overflow" not in present:
        return texts
    spilled = events["overflow"].is_not_null().arg_true()
    pairs = zip(texts[spilled], events["overflow"][spilled].to_list(), strict=True)
    return texts.scatter(spilled, [_with_overflow(text, overflow, root) for text, overflow in pairs])


def _value(node: dict[str, Any]) -> pl.Expr:
    """A path can be a scalar in one row and an object in the next, but never both in one."""
    choices = list(node.get("values", ()))
    if children := node.get("children"):
        members = [pl.lit(f"{msgspec.json.encode(key).decode()}:") + _value(child) for key, child in children.items()]
        joined = pl.concat_str(members, separator=",", ignore_nulls=True).replace("", None)
        choices.append(pl.concat_str(pl.lit("{"), joined, pl.lit("}")))
    return pl.coalesce(*choices, *node.get("fixed", ()))


def _with_overflow(text: str, overflow: dict[str, str], root: str) -> str:
    event = {root: msgspec.json.decode(text)}
    for path, value in overflow.items():
        if is_within(path, root):
            *parents, last = parse_path(path)
            node = event
            for key in parents:
                if not isinstance(node.get(key), dict):  # absent, or a fixed column that was spelled another way
                    node[key] = {}
                node = node[key]
            node[last] = msgspec.Raw(value)
    return msgspec.json.encode(event[root]).decode()
