"""Lists and reads the source. Nothing here writes to it."""
