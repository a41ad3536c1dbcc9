"""The Parquet message schema language, and how JSON values become its columns."""
