"""`cx-pipeline grok`."""

import typer

app = typer.Typer(help="Try Grok patterns on sample lines.", no_args_is_help=True)
