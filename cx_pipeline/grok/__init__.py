"""Grok patterns: text in, typed columns out.

A pattern is parsed into one tree. Polars matches it in linear time, and hands the few lines that it cannot decide
exactly to a backtracking engine with a time limit.
"""

from cx_pipeline.errors import GrokError
from cx_pipeline.grok.matcher import Grok

__all__ = ["Grok", "GrokError"]
