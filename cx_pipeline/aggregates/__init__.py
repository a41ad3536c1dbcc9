"""Frames in, frames out: the summaries of events."""
