"""Takes stored rows through the rules that are new to them, and through the erasures.

Unlike other rewrites, this changes what the hour holds. So the hour gets a new version, which makes every table that is
made from it stale, and a mark that its replaced files must be deleted at once.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cx_pipeline.events.editing import Editor, check_rules
from cx_pipeline.events.history import RULES, history_of
from cx_pipeline.events.ledger import EventsLedger, SourceEntry, read_ledger
from cx_pipeline.events.rewrite import Rewrite, RewritePlan
from cx_pipeline.events.write import EventsWriter
from cx_pipeline.flatten.stored import stored_piece
from cx_pipeline.flatten.streaming import batches
from cx_pipeline.hours import Period, parse_period, team_of
from cx_pipeline.lake.cleanup import has_unheld_files
from cx_pipeline.lake.data_files import DataFile, FileWriter
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.growth import Growth
from cx_pipeline.lake.purge import purge_mark
from cx_pipeline.lake.read import Selection, row_groups
from cx_pipeline.lake.table import LEDGER, Snapshot, encode_ledger
from cx_pipeline.lake.transaction import Update
from cx_pipeline.lake.versions import inputs_of
from cx_pipeline.privacy.erasures import Erasures
from cx_pipeline.run_context import EVENTS, RunContext


@dataclass(frozen=True, kw_only=True)
class _Revise(Rewrite):
    erases: bool = False
    """Only `erase` looks for erased events in the lake. A build has left them out."""

    def prepare(self, context: RunContext, periods: Sequence[Period]) -> None:
        check_rules(context)
        super().prepare(context, periods)

    def plan(self, context: RunContext, period: Period, force: bool) -> RewritePlan | None:
        history, erasures = history_of(context), self._erasures(context, period)
        with explained_engine_errors(context.events.store.url):
            keys = [
                key
                for key in history.snapshot.files_of(period)
                if history.why_stale(key) == RULES or (erasures and _may_hold(history.snapshot, key, erasures))
            ]
        return RewritePlan(str(period), history.snapshot.version(period), keys) if keys else None

    def write(self, context: RunContext, plan: RewritePlan) -> Update:
        history, hour = history_of(context), parse_period(plan.hour)
        snapshot, erasures = history.snapshot, self._erasures(context, hour)
        ledger, retagged, removed = read_ledger(snapshot, hour), [], []
        marks = purge_mark() if erasures or context.settings.privacy.rules else {}
        # A file that a killed run left can be deleted only once the version that it started from is gone.
        has_leftovers = bool(marks) and has_unheld_files(snapshot, hour)
        with FileWriter(context.events, hour, plan.base) as files, explained_engine_errors(context.events.store.url):
            for key in plan.keys:
                tag = history.tag(key)
                editor = Editor(context, hour, erasures, tag.rules if tag else ())
                if tag and not _changes_any(snapshot, key, Editor(context, hour, erasures, tag.rules)):
                    new_tag, stats = replace(tag, rules=tuple(sorted(editor.rule_ids))), snapshot.log.files[key].stats
                    retagged.append(DataFile(key, snapshot.size(key), stats or "", {}, str(new_tag), is_new=False))
                else:
                    EventsWriter(files, context.settings.fields).rewrite([key], editor=editor)
                    removed.append(key)
                    ledger = replace(ledger, files=tuple(_after(editor, entry) for entry in ledger.files))
        update = Update(plan.hour, plan.base, None, [*files.written, *retagged], removed, marks=marks)
        if not plan.base or not (removed or has_leftovers):
            return update
        revised: EventsLedger = replace(ledger, new_columns=(), growth=Growth())  # a column's name can be a value too
        return replace(update, inputs=inputs_of(plan.base), side_files={LEDGER: encode_ledger(revised)})

    def _erasures(self, context: RunContext, hour: Period) -> Erasures:
        return Erasures.read(context.lake.store, hour) if self.erases else Erasures()


REVISE, ERASE = (
    _Revise(name=EVENTS, description="", group="", upstream=EVENTS, erases=erases) for erases in (False, True)
)


def _may_hold(snapshot: Snapshot, key: str, erasures: Erasures) -> bool:
    outlines = batches(snapshot.scan_file(key).select("timestamp", "payload_bytes"))
    return any(erasures.may_be_among(rows).any() for rows in outlines)


def _changes_any(snapshot: Snapshot, key: str, editor: Editor) -> bool:
    file = Selection(snapshot, [key])
    pieces = (stored_piece(rows, file.resolver) for rows in row_groups(file, key))
    return any(editor.edited(team_of(key), piece) is not piece for piece in pieces)


def _after(editor: Editor, entry: SourceEntry) -> SourceEntry:
    touched = Counter(entry.touched) + editor.touched[entry.key]
    return replace(entry, removed=entry.removed + editor.removed[entry.key], touched=dict(touched))
