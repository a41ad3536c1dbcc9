"""Rows to files: rolling writers, the batch folder and the uploader."""
