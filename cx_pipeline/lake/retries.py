"""What to do when another run gets there first."""

from collections.abc import Callable
from typing import TypeVar

from deltalake.exceptions import CommitFailedError, DeltaError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.lake.engine_errors import explained_engine_errors
from cx_pipeline.lake.table import Snapshot

Result = TypeVar("Result")

_COMMIT_TRIES = 40
_FAULT_TRIES = 3  # deltalake has already retried each request
_PLAN_TRIES = 12
_BACK_OFF = wait_random_exponential(multiplier=0.02, max=1.5)


class LostRaceError(LakeError):
    """Another run committed the same period after this one made its plan."""


def reopen(snapshot: Snapshot) -> Snapshot:
    if (newer := snapshot.table.open()) is None:
        raise LakeError(f"The table {snapshot.table.store.url} was deleted while in use. Run again.")
    return newer


def retry_commit(snapshot: Snapshot, commit: Callable[[Snapshot], Result]) -> Result:
    """Calls `commit` on the snapshot and then, for as long as it conflicts, on the newest one."""

    def has_failed_enough(state: RetryCallState) -> bool:
        conflict = state.outcome is not None and isinstance(state.outcome.exception(), CommitFailedError)
        return state.attempt_number >= (_COMMIT_TRIES if conflict else _FAULT_TRIES)

    snapshots = [snapshot]
    retrying = Retrying(
        retry=retry_if_exception_type((DeltaError, OSError)), stop=has_failed_enough, wait=_BACK_OFF, reraise=True
    )
    with explained_engine_errors(snapshot.table.store.url):
        return retrying(lambda: commit(snapshots.pop() if snapshots else reopen(snapshot)))


def with_replanning(work: Callable[[], Result]) -> Result:
    """Starts `work` over when it loses a race, or when a file that it listed is replaced or expires."""
    retrying = Retrying(
        retry=retry_if_exception_type((LostRaceError, FileVanishedError)),
        stop=stop_after_attempt(_PLAN_TRIES),
        wait=wait_random_exponential(multiplier=0.02, max=0.5),
        reraise=True,
    )
    return retrying(work)
