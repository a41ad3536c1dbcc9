"""Delta tables that change an hour or a day at a time, with a ledger for each commit.

`table` opens and reads, `change` writes and commits, `sweep` deletes what no commit holds, and `tokens` says what
state every period is in.
"""
