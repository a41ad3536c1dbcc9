"""The settings that suit an archive's applications, as TOML to paste."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cx_pipeline.crawler.applications import Application, kinds_conflict
from cx_pipeline.crawler.names import numbered_names
from cx_pipeline.fields.kinds import EMPTY_LIST
from cx_pipeline.plain_text import sql_string, toml_string
from cx_pipeline.settings.model import BUILT_IN_TABLES


def suggested_settings(applications: Sequence[Application]) -> str:
    """Empty when the defaults will do."""
    return "\n\n".join("\n".join(section) for section in (*_field_sections(applications), *_classifiers(applications)))


def _field_sections(applications: Sequence[Application]) -> Iterator[list[str]]:
    if maps := sorted({path for application in applications for path in application.id_keyed}):
        yield [
            "[fields]",
            "# Objects keyed by ids. Their values go to `overflow`.",
            f"maps = [{', '.join(map(toml_string, maps))}]",
        ]
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for application in applications:
        for path, counts in application.fields.items():
            kinds[path].update({kind: count for kind, count in counts.items() if kind != EMPTY_LIST})
    if conflicts := sorted(path for path, counts in kinds.items() if kinds_conflict(set(counts))):
        choices = [f"{toml_string(path)} = {toml_string(kinds[path].most_common(1)[0][0])}" for path in conflicts]
        yield ["[fields.types]", "# The kind that takes the plain column name. Others get a sibling column.", *choices]


def _classifiers(applications: Sequence[Application]) -> Iterator[list[str]]:
    """One classifier for each field and format, filtered to the applications that log in that format."""
    users: dict[tuple[str, str, str], list[str | None]] = defaultdict(list)
    for application in applications:
        for found in application.log_fields:
            users[found.classification, found.field, found.pattern].append(application.name)
    names = numbered_names((f"{classification}_lines" for classification, _, _ in users), BUILT_IN_TABLES)
    for name, ((_, field, pattern), using) in zip(names, users.items(), strict=True):
        keys = {"name": name, "field": field, "filter": _only(using), "pattern": pattern}
        yield ["[[classifiers]]", *(f"{key} = {toml_string(value)}" for key, value in keys.items())]


def _only(applications: list[str | None]) -> str:
    literals = [sql_string(name) for name in applications if name is not None]
    conditions = [f"applicationname IN ({', '.join(literals)})"] if literals else []
    return " OR ".join(conditions + ["applicationname IS NULL"] * (None in applications))
