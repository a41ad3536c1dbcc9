"""`cx-pipeline catalog`."""

import typer

app = typer.Typer(help="Register tables for Athena.", no_args_is_help=True)
