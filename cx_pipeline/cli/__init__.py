"""The `cx-pipeline` command: one thin file for each subcommand.

Results go to stdout, progress and notices to stderr. Slow libraries are imported inside the commands, so that
`--help` is instant.
"""
