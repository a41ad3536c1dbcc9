"""The settings that suit an archive's applications, as TOML to paste."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cx_pipeline.crawler.applications import Application, kinds_conflict
from cx_pipeline.crawler.names import numbered_names
from cx_pipeline.crawler.structure import Structure
from cx_pipeline.fields.kinds import EMPTY_LIST
from cx_pipeline.fields.names import hive_name
from cx_pipeline.fields.paths import parse_path
from cx_pipeline.plain_text import for_terminal, sql_string, toml_string
from cx_pipeline.privacy.masks import displayed
from cx_pipeline.settings.dagster_names import TAKEN_NAMES
from cx_pipeline.settings.fields import KEY_VALUES
from cx_pipeline.settings.model import BUILT_IN_TABLES
from cx_pipeline.settings.privacy import MASKS

_MOST_NAMED = 12
_MOST_UNPACKED = 50
_MOST_CHILD_TABLES = 10


def suggested_settings(applications: Sequence[Application], structure: Structure) -> str:
    """Empty when the defaults will do."""
    fields = unpacking_lines(structure)
    if maps := sorted({path for application in applications for path in application.id_keyed}):
        fields += [
            "# Objects keyed by ids. Their values go to `overflow`.",
            f"maps = [{', '.join(map(toml_string, maps))}]",
        ]
    sections = [["[fields]", *fields]] if fields else []
    sections += [
        *_types(applications),
        *child_sections(structure),
        *_privacy(applications),
        *_classifiers(applications),
    ]
    return "\n\n".join(map("\n".join, sections))


def unpacking_lines(structure: Structure) -> list[str]:
    """For `[fields]`. A path takes the format that most of its texts have."""
    actions = {path: action for (path, action), _ in reversed(structure.unpacked.most_common(_MOST_UNPACKED))}
    parse = [
        f"{toml_string(path)} = {toml_string(action)}"
        for path, action in sorted(actions.items())
        if action != KEY_VALUES
    ]
    lists = sorted(toml_string(path) for path, action in structure.unpacked if action == KEY_VALUES and path in actions)
    lines = (
        ["# Texts that hold JSON or logfmt. Their members become fields.", f"parse = {{ {', '.join(parse)} }}"]
        if parse
        else []
    )
    return lines + (
        ["# Lists of {key, value}. Each key becomes a field.", f"key_values = [{', '.join(lists)}]"] if lists else []
    )


def child_sections(structure: Structure) -> Iterator[list[str]]:
    arrays = [each for each, _ in structure.arrays.most_common(_MOST_CHILD_TABLES)]
    wanted = (hive_name(re.findall(r"[A-Za-z][A-Za-z0-9_]*", each)[-1])[:100] for each in arrays)
    for name, each in zip(numbered_names(wanted, [*BUILT_IN_TABLES, *TAKEN_NAMES]), arrays, strict=True):
        lines = ["# An array of objects. This table has one row for each of them.", "[[child_tables]]"]
        lines += [f"name = {toml_string(name)}", f"each = {toml_string(each)}"]
        by_last_key = {path.rpartition("[]")[2]: path for path in sorted(structure.keep[each])}  # two would clash
        yield lines + ([f"keep = [{', '.join(map(toml_string, by_last_key.values()))}]"] if by_last_key else [])


def _types(applications: Sequence[Application]) -> Iterator[list[str]]:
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
