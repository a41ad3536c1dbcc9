"""DuckDB's SQL with field paths and ranked severities, for `sql`, filters and aggregates. It imports DuckDB."""
