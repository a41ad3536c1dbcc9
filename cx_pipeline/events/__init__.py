"""Builds the `events` table from the archive."""
