"""A named column is one name over several paths. It is stored nowhere."""

from collections.abc import Mapping
from typing import NamedTuple


class NamedColumn(NamedTuple):
    kind: str
    paths: tuple[str, ...]
    """The first whose value reads as the kind wins."""


NamedColumns = Mapping[str, NamedColumn]

_APPLICATION = ("data", "data.log", "data.log_processed")
"""Where an application's own JSON is: alone, parsed out of a container's log, or merged by Fluent Bit."""
_ATTRIBUTES = ("data.attributes", "data.logRecord.attributes")
_RESOURCE = ("data.resource.attributes", "labels.resource.attributes", "data.resource", *_ATTRIBUTES)


def _below(parents: tuple[str, ...], *ends: str) -> tuple[str, ...]:
    return tuple(parent + end for parent in parents for end in ends)


def _id(word: str, compact: str) -> NamedColumn:
    spellings = f".{word}_id", f".{word}Id", f".{word}ID", f".{word.title()}Id", f".{word}.id", f'["{word}.id"]'
    own = _below(_APPLICATION, *spellings, f'["{compact}"]')
    return NamedColumn("string", (*own, *_below(("data.logRecord", "data.attributes"), *spellings[:2])))


_MESSAGE = (
    *_below(_APPLICATION, ".message", ".msg", '["@m"]', ".RenderedMessage", ".Message", '["@mt"]', ".MessageTemplate"),
    *_below(("data",), ".MESSAGE", ".short_message", '["@message"]'),
    *_below(("data.body", "data.logRecord.body"), ".stringValue", ".message", ".msg", ""),
    *_below(("data.text", "data.message"), ".message", ".msg"),
    "data.log",
    "data.text",
)
_STATUS = (
    *_below(_APPLICATION, ".http.response.status_code", '["http.response.status_code"]', ".http.status_code"),
    *_below(_APPLICATION, ".http.status", ".res.statusCode", ".StatusCode", ".Properties.StatusCode", ".statusCode"),
    *_below(_ATTRIBUTES, '["http.response.status_code"]', '["http.status_code"]'),
    *_below(_APPLICATION, ".http_status", ".status_code", ".DownstreamStatus", ".status"),
)

BUILT_IN: NamedColumns = {
    "message": NamedColumn("string", _MESSAGE),
    "trace_id": _id("trace", "@tr"),
    "span_id": _id("span", "@sp"),
    "pod": NamedColumn(
        "string",
        (
            *_below(("data",), ".kubernetes.pod_name", ".kubernetes.pod.name", '["kubernetes.pod.name"]'),
            *_below(_RESOURCE, '["k8s.pod.name"]', ".k8s_pod_name"),
        ),
    ),
    "namespace": NamedColumn(
        "string",
        (
            *_below(("data",), ".kubernetes.namespace_name", ".kubernetes.namespace", '["kubernetes.namespace"]'),
            *_below(_RESOURCE, '["k8s.namespace.name"]', ".k8s_namespace_name"),
        ),
    ),
    "http_status": NamedColumn("long", _STATUS),
}
