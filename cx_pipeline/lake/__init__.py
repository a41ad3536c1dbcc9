"""Delta tables that change an hour or a day at a time, with a ledger for each.

`log` reads and extends a table's Delta log, `table` holds what a run has opened, `transaction` writes and commits,
`cleanup` deletes what no commit holds, and `read` gives rows.
"""
