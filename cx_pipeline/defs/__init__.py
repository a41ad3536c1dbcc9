"""The Dagster face of the pipeline: thin wrappers around `builds`."""

from cx_pipeline.defs.factory import build_definitions

__all__ = ["build_definitions"]
