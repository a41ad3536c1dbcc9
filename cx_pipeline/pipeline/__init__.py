"""What a run does: builds hours, tells which are built, and keeps Glue current."""
