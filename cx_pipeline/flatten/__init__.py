"""Turns archive rows into `events` rows. It works on frames and never touches storage.

`pieces` decodes a batch into frames whose columns are fields, `field_counts` counts those fields, `column_budget`
decides which of them get columns, and `layout` arranges each piece as the table holds it.
"""
