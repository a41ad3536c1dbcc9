"""Turns archive rows into `events` rows. It never touches storage.

`decoder` takes JSON apart into `cells`, and `pieces` does so for a batch of events. `field_counts` counts the fields,
`column_budget` decides which of them get columns, and `packing` which applications share a file. `row_groups` gathers
a file's rows from the pieces, and `layout` arranges them as the table holds them.
"""
