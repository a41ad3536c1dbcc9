"""`[[alerts]]`: what to post to a webhook."""

import re
from typing import Literal

from cx_pipeline.settings.section import Section


class AlertSettings(Section, frozen=True, kw_only=True):
    name: str
    on: Literal["spike", "new_pattern", "failure", "silence"] | None = None
    sql: str | None = None
    """Is run over each hour, and fires when it gives rows."""
    webhook_env: str
    """The environment variable that holds the URL, which is a secret."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w -]{0,99}", self.name):
            raise ValueError(f"{self.name!r} cannot name an alert. Use up to 100 letters, digits, spaces, _ and -")
        if (self.on is None) == (self.sql is None):
            raise ValueError('give either on = "spike", "new_pattern", "failure" or "silence", or sql = "SELECT …"')
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.webhook_env):
            raise ValueError('webhook_env names the environment variable that holds the URL, as "SLACK_URL" does')
