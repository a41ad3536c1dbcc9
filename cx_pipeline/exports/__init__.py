"""Exports: messages in, hive-partitioned Parquet with one declared schema out.

`schema/` says what a record may hold, `records/` turns messages into rows, and `files/` turns rows into files.
`hourly` and `stream` are the two entry points, and both drive those three through `writer`.
"""
