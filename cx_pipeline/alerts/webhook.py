"""Posts text as Slack's incoming webhooks take it. The URL is a secret, so no message holds any part of it."""

import html
import os
import re
import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError

import msgspec
from tenacity import RetryCallState, retry, retry_if_exception, stop_after_attempt

from cx_pipeline.errors import CxError

_TIMEOUT_SECONDS = 5
_TRIES = 3
_LONGEST_PAUSE = 5


class WebhookError(CxError):
    def __init__(self, message: str, *, may_pass: bool = False, retry_after: str = "") -> None:
        super().__init__(message)
        self.may_pass, self.retry_after = may_pass, retry_after


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, whose success delivers nothing."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def webhook_url(variable: str) -> str:
    if not re.fullmatch(r"https?://[!-~]+", url := os.environ.get(variable, "").strip()):
        raise WebhookError(f"{variable} holds no http:// or https:// URL. Set it where the runs and sensors start.")
    return url


def _pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", "")
    return min(_LONGEST_PAUSE, int(asked)) if asked.isdecimal() else state.attempt_number / 4


@retry(
    retry=retry_if_exception(lambda error: isinstance(error, WebhookError) and error.may_pass),
    stop=stop_after_attempt(_TRIES),
    wait=_pause,
    reraise=True,
)
def post(url: str, text: str) -> None:
    """Slack reads `<…>` as a link or a mention even with `mrkdwn` off, unless it is written as entities."""
    message = {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    try:
        request = urllib.request.Request(url, msgspec.json.encode(message), {"Content-Type": "application/json"})
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        may_pass, retry_after = error.code == 429 or error.code >= 500, error.headers.get("Retry-After", "")
        raise WebhookError(f"The webhook answered {error.code}.", may_pass=may_pass, retry_after=retry_after) from None
    except (OSError, HTTPException, ValueError) as error:
        cause = type(getattr(error, "reason", error)).__name__
        raise WebhookError(f"The webhook cannot be reached ({cause}).", may_pass=True) from None
