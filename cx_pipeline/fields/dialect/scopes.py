"""What a name means at one place in a query, and which type an expression has there. DuckDB's binder is asked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.dialect.tree import Node, column_names, literal, select
from cx_pipeline.fields.paths import ROOTS, format_path

Describe = Callable[[Node], dict[str, str] | None]
"""A query's column names and types, without running it; None when DuckDB refuses it."""

_WITH_MEMBERS = ("STRUCT", "MAP", "JSON", "UNION", "VARIANT")


@dataclass
class Source:
    """A table, subquery or table function in FROM."""

    alias: str
    table: str | None
    """Its name, unless the query itself defines it."""
    describe: Callable[[], dict[str, str] | None]
    origins: frozenset[str] = frozenset()
    """The stored tables that its rows come from."""

    @cached_property
    def columns(self) -> dict[str, str]:
        return {name.lower(): dtype for name, dtype in (self.describe() or {}).items()}

    @property
    def has_fields(self) -> bool:
        return self.columns.get("overflow", "").startswith("MAP") and "raw_data" in self.columns


@dataclass(frozen=True)
class PathUse:
    table: str
    path: str
    steps: tuple[str | int, ...] = ()
    """From the first array index on."""
    column_type: str | None = None
    """Set when a subquery has selected the path, and so made it a column of that name."""
    origins: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Scope:
    describe: Describe
    outer: "Scope | None" = None
    ctes: tuple[Node, ...] = ()
    sources: tuple[Source, ...] = ()
    from_table: Node | None = None
    parameters: frozenset[str] = frozenset()
    """Of the lambdas around."""
    grouped: frozenset[PathUse] = field(default_factory=frozenset)

    def outwards(self) -> Iterator["Scope"]:
        yield self
        if self.outer:
            yield from self.outer.outwards()

    def columns_of(self, item: Node | None, from_table: Node | None) -> dict[str, str] | None:
        ctes = list({cte["key"].lower(): cte for cte in self.ctes}.values())
        return self.describe(select(item, cte_map={"map": ctes}, **({"from_table": from_table} if from_table else {})))

    def type_of(self, node: Node) -> str | None:
        for scope in self.outwards():
            if columns := scope.columns_of(node, scope.from_table):
                return next(iter(columns.values()))
        return None

    def source_of(self, names: list[str]) -> Source | None:
        """Of the column that a dotted name means."""
        *table, name = (part.lower() for part in names)
        sources = (source for scope in self.outwards() for source in scope.sources)
        return next((s for s in sources if table[-1:] in ([], [s.alias.lower()]) and name in s.columns), None)

    def path_use(self, node: Node) -> PathUse | None:
        """None unless the node is a field path. A real table or struct of the same name comes first."""
        names, steps = _split(node)
        starts = [n for n, name in enumerate(names[:2]) if name.lower() in ROOTS and (names[n + 1 :] or steps)]
        if not starts or names[0].lower() in self.parameters:
            return None
        for scope in self.outwards():
            named = [source for source in scope.sources if source.alias.lower() == names[0].lower()]
            start = 1 if named and 1 in starts else 0
            if start not in starts:
                continue
            root = names[start].lower()
            keys: list[str | int] = [*names[start + 1 :], *steps]
            sources = named if start else scope.sources
            if any(source.columns.get(root, "").startswith(_WITH_MEMBERS) for source in sources):
                return None
            if not start and any(not s.columns or str(keys[0]).lower() in s.columns for s in named if names[1:]):
                return None
            depth = next((n for n, key in enumerate(keys) if isinstance(key, int)), len(keys))
            if not depth:
                return None
            path, rest = format_path((root, *map(str, keys[:depth]))), tuple(keys[depth:])
            with_fields = [source for source in sources if source.has_fields]
            if len(with_fields) > 1:
                raise UsageError(f"{path} could be of several tables. Name one: {with_fields[0].alias}.{path}")
            if with_fields:
                return PathUse(with_fields[0].alias, path, rest, origins=with_fields[0].origins)
            for source in sources:
                if dtype := source.columns.get(path.lower()):
                    return PathUse(source.alias, path, rest, dtype)
        return None


def written_path(node: Node) -> str | None:
    """The path that a node spells, whatever is in scope."""
    names, steps = _split(node)
    if names and names[0] in ROOTS and (names[1:] or steps) and all(isinstance(step, str) for step in steps):
        return format_path((*names, *map(str, steps)))
    return None


def _split(node: Node) -> tuple[list[str], list[str | int]]:
    """The dotted name that an expression starts with, and the constant keys and indexes after it."""
    steps: list[str | int] = []
    while node.get("type") in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
        node, step = node["children"]
        if (index := literal(step, "INTEGER")) is not None:
            steps.insert(0, int(index))
        elif (key := literal(step, "STRING")) is not None:
            steps.insert(0, key)
        else:
            return [], []
    return column_names(node), steps
