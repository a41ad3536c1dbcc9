"""Typed, lossless hourly tables from a Coralogix or IBM Cloud Logs archive.

The public names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cx_pipeline.collector import collector_paused

if TYPE_CHECKING:
    from cx_pipeline.errors import CxError
    from cx_pipeline.grok import Grok
    from cx_pipeline.pipeline.build import build_hour, flatten_hour
    from cx_pipeline.pipeline.loading import load_settings
    from cx_pipeline.query.scan import scan

__all__ = ["CxError", "Grok", "build_hour", "flatten_hour", "load_settings", "scan"]

_HOMES = {
    "CxError": "errors",
    "Grok": "grok",
    "build_hour": "pipeline.build",
    "flatten_hour": "pipeline.build",
    "load_settings": "pipeline.loading",
    "scan": "query.scan",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collector_paused():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
