"""Sends each finding once. The lake records what was sent, and one process at a time reads and writes that record."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import msgspec

from cx_pipeline.alerts import findings
from cx_pipeline.alerts.findings import Finding
from cx_pipeline.alerts.webhook import post, webhook_url
from cx_pipeline.derived.built_in import ERROR_PATTERNS, SPIKES
from cx_pipeline.errors import CxError, FileVanishedError, LakeError
from cx_pipeline.hours import Hour, HourRange, Period
from cx_pipeline.lake.versions import fingerprint
from cx_pipeline.pipeline.status import LakeStatus
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.alerts import AlertSettings
from cx_pipeline.storage import Store

_FOLDER = "_alerts"
_RECORD, _LOCK = "sent.json", "lock"
_ABANDONED_SECONDS = 600
_PATIENCE_SECONDS = 10
_FINDINGS_A_POST = 10  # Slack cuts a text at 40,000 characters
_MOST_FINDINGS = 50
_REMEMBERED = timedelta(days=8)  # beyond `late_window`

_log = logging.getLogger(__name__)


class _Record(msgspec.Struct):
    sent: dict[str, float] = {}
    """By a digest of each finding, when it was last found."""
    checked: dict[str, int] = {}
    """For each hour whose findings are all sent, a fingerprint of what they were found in."""


def send_alerts(context: RunContext, failures: Mapping[Period, Sequence[str]]) -> int:
    """Returns the number of findings sent. A fault is only logged, and the next call tries again."""
    sent = 0
    for alert in context.settings.alerts:
        store = context.lake.store.child(f"{_FOLDER}/{alert.name}")
        try:
            url = webhook_url(alert.webhook_env)
            with _locked(store):
                context.lake.expire()
                sent += _Alert(context, alert, store).send(url, failures)
        except CxError as error:
            _log.warning("The alert %s was not sent, and the next run tries again. %s", alert.name, error)
    return sent


class _Alert:
    def __init__(self, context: RunContext, settings: AlertSettings, store: Store) -> None:
        self._context, self._settings, self._store = context, settings, store
        self._window = HourRange(Hour.containing(datetime.now(UTC) - context.settings.late_window), Hour.running())
        self._record = _Record()
        with suppress(FileVanishedError, msgspec.DecodeError):
            self._record = msgspec.json.decode(store.read(_RECORD), type=_Record)

    def send(self, url: str, failures: Mapping[Period, Sequence[str]]) -> int:
        record, states = self._record, self._states()
        changed = [hour for hour, state in states.items() if record.checked.get(str(hour)) != state]
        found = {_digest(one.identity): one.text for one in self._findings(changed, failures)}
        new = [digest for digest in found if digest not in record.sent]
        for start in range(0, min(len(new), _MOST_FINDINGS), _FINDINGS_A_POST):
            some, end = new[start : start + _FINDINGS_A_POST], start + _FINDINGS_A_POST
            untold = new[end:] if end >= _MOST_FINDINGS else []
            lines = [f"cx_pipeline: {self._settings.name}", *(found[digest] for digest in some)]
            post(url, "\n\n".join([*lines, *[f"And {len(untold):,} more."] * bool(untold)]))
            self._save([*some, *untold])
        if changed or found:
            record.checked = {str(hour): state for hour, state in states.items()}
            self._save(found)
        return len(new)

    def _states(self) -> dict[Hour, int]:
        """A fingerprint of what the alert reads, for each hour of the window that is built."""
        if self._settings.on in ("failure", "silence"):
            return {}
        lake, digest = LakeStatus(self._context), self._settings.digest()
        names = {"spike": [SPIKES], "new_pattern": [ERROR_PATTERNS]}.get(str(self._settings.on), lake.tables)
        return {
            hour: fingerprint([digest, *(lake.version(name, one) for name in names for one in (hour, hour.day))])
            for hour in lake.committed_hours(self._window)
            if not lake.change_answers(lake.stale_tables(hour))
        }

    def _findings(self, hours: list[Hour], failures: Mapping[Period, Sequence[str]]) -> Iterable[Finding]:
        match self._settings.on:
            case "failure":
                return findings.failures(failures, self._window)
            case "silence":
                return findings.silences(self._context)
            case _ if not hours:
                return ()
            case "spike":
                return findings.spikes(self._context, hours)
            case "new_pattern":
                return findings.new_patterns(self._context, hours)
        return findings.query_rows(self._context, str(self._settings.sql), hours)

    def _save(self, digests: Iterable[str]) -> None:
        now, kept = time.time(), (self._context.settings.late_window + _REMEMBERED).total_seconds()
        sent = self._record.sent | dict.fromkeys(digests, now)
        self._record.sent = {digest: when for digest, when in sent.items() if when > now - kept}
        self._store.write(_RECORD, msgspec.json.encode(self._record))


def _digest(identity: tuple[object, ...]) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:20]


@contextmanager
def _locked(store: Store) -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not store.write_new(_LOCK, b""):
        if any(lock.modified < time.time() - _ABANDONED_SECONDS for lock in store.files(starting=_LOCK)):
            store.delete([_LOCK])
        elif time.monotonic() > deadline:
            raise LakeError("Another run is sending it.")
        time.sleep(0.2)
    try:
        yield
    finally:
        store.delete([_LOCK])
