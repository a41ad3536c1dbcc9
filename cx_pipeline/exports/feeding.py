"""Which exports are fed hourly from `events`, and which only by `cx-pipeline partition`."""

from collections.abc import Collection, Iterator, Mapping

from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.export import Export
from cx_pipeline.exports.records.assembler import blaming
from cx_pipeline.exports.records.from_events import is_event_variable
from cx_pipeline.exports.records.layout import is_message_part
from cx_pipeline.exports.records.messages import parse_variable
from cx_pipeline.settings.exports import ExportSettings


def hourly_exports(exports: Mapping[str, ExportSettings], event_columns: Collection[str]) -> Iterator[Export]:
    """Each is checked in full, so that a mistake shows when the settings load and not in every hour's run."""
    for name, settings in exports.items():
        if settings.hourly is False:
            continue
        export = Export(name, settings)
        obstacle = _why_no_event_fits(export, event_columns)
        if obstacle is None:
            export.assembler(from_events=True)
            yield export
        elif settings.hourly or not settings.batch_dir:  # only the stream needs a batch_dir
            raise SettingsError(
                f'exports.{name} cannot be fed from events: {obstacle}. Set json_objects = ["Payload"] or, '
                "if it is only for `cx-pipeline partition`, set a batch_dir and hourly = false."
            )


def _why_no_event_fits(export: Export, event_columns: Collection[str]) -> str | None:
    entries = export.settings.json_objects
    if not entries and not all(map(is_message_part, export.schema.root.fields.values())):
        return "without json_objects, nothing fills its schema"
    with blaming(f"exports.{export.name}.json_objects"):
        variables = [parse_variable(entry) for entry in entries if isinstance(entry, str)]
    absent = [variable for variable in variables if not is_event_variable(variable, event_columns)]
    return f"an event has no {absent[0]}" if absent else None
