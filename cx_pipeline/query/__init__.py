"""Questions to the lake. Nothing here writes to it."""
