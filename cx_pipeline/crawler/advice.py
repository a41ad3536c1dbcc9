"""The settings that suit an archive's applications, as TOML to paste."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cx_pipeline.crawler.applications import Application, kinds_conflict
from cx_pipeline.crawler.names import numbered_names
from cx_pipeline.fields.kinds import EMPTY_LIST
from cx_pipeline.fields.paths import parse_path
from cx_pipeline.plain_text import for_terminal, sql_string, toml_string
from cx_pipeline.privacy.masks import displayed
from cx_pipeline.settings.model import BUILT_IN_TABLES
from cx_pipeline.settings.privacy import MASKS

_MOST_NAMED = 12


def suggested_settings(applications: Sequence[Application]) -> str:
    """Empty when the defaults will do."""
    sections = *_field_sections(applications), *_privacy(applications), *_classifiers(applications)
    return "\n\n".join(map("\n".join, sections))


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


def _privacy(applications: Sequence[Application]) -> Iterator[list[str]]:
    found = {mask: sorted({path for one in applications for path in one.sensitive.get(mask, ())}) for mask in MASKS}
    if not (masks := [mask for mask in MASKS if found[mask]]):
        return
    lines = ["[privacy]"]
    for mask in masks:
        more = f", and {len(found[mask]) - _MOST_NAMED:,} more" if len(found[mask]) > _MOST_NAMED else ""
        lines.append(
            for_terminal(
                displayed(f"# The mask {mask} finds something in {', '.join(found[mask][:_MOST_NAMED])}{more}.")
            )
        )
    if "ip" in masks:
        lines.append('# Add "ip" if you must. Classifiers of access lines then find no address.')
    lines.append(f"mask = [{', '.join(toml_string(mask) for mask in masks if mask != 'ip')}]")
    if addresses := [path for path in found["email"] if "mail" in parse_path(path)[-1].lower()]:
        lines += ["# Hashed, addresses still join and count. That needs CX_HASH_KEY."]
        lines += [f"# hash = [{', '.join(map(toml_string, addresses))}]"]
    yield lines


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
