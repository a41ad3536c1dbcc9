"""The tables that are computed from another table: aggregates and classifiers."""
