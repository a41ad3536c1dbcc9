"""Rewrites an expression to plain DuckDB SQL. A field can hold several kinds, and its place says which is meant."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice, product

from cx_pipeline.fields.dialect import severities
from cx_pipeline.fields.dialect.scopes import Scope
from cx_pipeline.fields.dialect.tree import (
    Node,
    arguments,
    column_names,
    fill,
    function_name,
    is_query,
    literal,
    map_children,
    parse_expression,
    parse_query,
    walk,
    with_arguments,
)
from cx_pipeline.fields.dialect.values import Value
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE

OPEN = "open"
"""The kind of a field until its place settles one."""

_EQUALITIES = ("EQUAL", "NOTEQUAL", "DISTINCT_FROM", "NOT_DISTINCT_FROM", "IN", "NOT_IN")
_CHOICES = ("ifnull", "nullif", "greatest", "least")
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "abs", "round", "floor", "ceil", "ceiling", "trunc", "mod")
_STATISTICS = ("sum", "fsum", "avg", "mean", "median", "mad", "product", "stddev", "stddev_samp", "stddev_pop")
_QUANTILES = ("quantile", "quantile_cont", "quantile_disc", "approx_quantile", "reservoir_quantile")
_ONE_OF_GROUP = ("min", "max", "any_value")
_OF_TEXT = ("||", "concat", "concat_ws", "string_agg", "group_concat", "listagg")
_OF_CONDITIONS = ("count_if", "countif", "bool_and", "bool_or")
_ORDERED_ARGUMENT = {"min": 0, "max": 0} | dict.fromkeys(
    ("arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by"), 1
)
_LISTS = ("list<string>", "list<double>", "list<boolean>")
_NUMBER_TYPES = ("INT", "DOUBLE", "FLOAT", "DECIMAL", "BIGNUM")
_MOST_TRIES = 64


def kind_of_type(dtype: str | None) -> str | None:
    if dtype is None or "(" in dtype.removeprefix("DECIMAL("):
        return None
    if dtype.endswith("[]"):
        return f"list<{item}>" if (item := kind_of_type(dtype[:-2])) in ("string", "double", "boolean") else None
    if dtype.startswith(("TIMESTAMP", "DATE", "INTERVAL")):
        return "time"
    if any(name in dtype for name in _NUMBER_TYPES):
        return "double"
    return {"VARCHAR": "string", "BOOLEAN": "boolean"}.get(dtype)


class Expressions(ABC):
    """Filters and queries differ in what they know of a field, and in whether they may hold a query."""

    def __init__(self) -> None:
        self.severity_names = {"severity"}
        self.measured: set[str] = set()
        """The paths of which a sum or the like takes only the numbers."""

    @abstractmethod
    def value(self, node: Node, scope: Scope) -> Value | None:
        """None unless the node names a field."""

    @abstractmethod
    def query(self, node: Node, outer: Scope) -> Node: ...

    def ordered_kind(self, value: Value) -> str:
        """The kind of which `min` and `max` are taken."""
        return value.kind

    def rewrite(self, node: Node, scope: Scope, kind: str | None = None) -> Node:
        """`kind` is what the node's place asks of a field."""
        new = self._rewritten(node, scope, kind)
        return new | {"alias": node["alias"]} if node.get("alias") else new

    def _rewritten(self, node: Node, scope: Scope, kind: str | None) -> Node:
        if is_query(node):
            return self.query(node, scope)
        if value := self.value(node, scope):
            is_exact_already = kind == "double" and value.kind == "long"
            return parse_expression(value.read(value.kind if kind is None or is_exact_already else kind))
        if self._choices(node):
            return self._choice(node, scope, kind)
        match node["class"], node["type"]:
            case "COMPARISON", _:
                return self._comparison(node, [node["left"], node["right"]], scope)
            case "BETWEEN", _:
                return self._between(node, scope)
            case _, "COMPARE_IN" | "COMPARE_NOT_IN":
                return self._membership(node, scope)
            case ("CONJUNCTION", _) | (_, "OPERATOR_NOT"):
                return self._children(node, scope, "boolean")
            case "CAST", _ if self._kind(node["child"], scope, ask=False) == OPEN:
                is_json = node.get("type_expr", {}).get("type_name", "").upper() == "JSON"
                return self._children(node, scope, "json" if is_json else "string") | {"try_cast": True}
            case "FUNCTION" | "WINDOW", _:
                return self._call(node, scope, kind)
            case "SUBQUERY", _ if node.get("child"):
                return self._any_of_query(node, scope)
            case "LAMBDA", _ if node.get("syntax_type") != "SINGLE_ARROW":
                names = {name.lower() for part in walk(node["lhs"]) for name in column_names(part)}
                return self._children(node, replace(scope, parameters=scope.parameters | names))
        return self._children(node, scope)

    def _children(self, node: Node, scope: Scope, kind: str | None = None) -> Node:
        return map_children(node, lambda child: self.rewrite(child, scope, kind))

    # Kinds

    def _choices(self, node: Node) -> list[Node]:
        """The expressions of which the node gives one, as `coalesce` and CASE do."""
        if node["class"] == "CASE":
            return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        if node["type"] == "OPERATOR_COALESCE":
            return list(node["children"])
        return arguments(node) if function_name(node) in _CHOICES else []

    def values_in(self, node: Node, scope: Scope) -> Iterator[Value]:
        """The fields that the node's own value is chosen or worked out from, row by row."""
        if value := self.value(node, scope):
            yield value
        else:
            for child in arguments(node) if function_name(node) in _ARITHMETIC else self._choices(node):
                yield from self.values_in(child, scope)

    def _kind(self, node: Node, scope: Scope, *, ask: bool = True) -> str | None:
        if self.value(node, scope):
            return OPEN
        if node["class"] == "CONSTANT":
            kinds = {"STRING": "string", "INTEGER": "double", "NUMERIC": "double", "BOOLEAN": "boolean"}
            return kinds.get(node["literal"]["kind"])
        if (choices := self._choices(node)) and any(self.values_in(node, scope)):
            return self._common_kind(choices, scope)
        if not ask:
            return None
        kind = kind_of_type(scope.type_of(self.rewrite(node, scope)))
        return kind or ("double" if function_name(node) in _ARITHMETIC else None)

    def _common_kind(self, nodes: Sequence[Node], scope: Scope) -> str | None:
        kinds = [self._kind(node, scope) for node in nodes]
        return next((kind for kind in kinds if kind not in (None, OPEN)), OPEN if OPEN in kinds else None)

    def _own_kind(self, node: Node, scope: Scope) -> str:
        kinds = {value.kind for value in self.values_in(node, scope)}
        return "double" if kinds == {"long", "double"} else kinds.pop() if len(kinds) == 1 else "string"

    def _choice(self, node: Node, scope: Scope, wanted: str | None) -> Node:
        choices = self._choices(node)
        kind = self._common_kind(choices, scope) if any(self.values_in(node, scope)) else None
        if kind == OPEN or (kind, wanted) == ("double", "whole"):
            kind = wanted or self._own_kind(node, scope)
            if function_name(node) in ("greatest", "least") and not wanted:
                ordered = {self.ordered_kind(value) for value in self.values_in(node, scope)}
                kind = "double" if ordered & {"long", "double", "whole"} else kind
        return map_children(
            node, lambda child: self.rewrite(child, scope, kind if any(child is c for c in choices) else "boolean")
        )

    # Comparisons

    def is_severity(self, node: Node, scope: Scope) -> bool:
        if (names := column_names(node)) and names[-1].lower() in self.severity_names and not self.value(node, scope):
            source = scope.source_of(names)
            return source.columns[names[-1].lower()] == "VARCHAR" if source else names[-1].lower() != "severity"
        if value := self.value(node, scope):
            return (value.path or "").lower() == "metadata.severity"
        inner = arguments(node) if function_name(node) in _ONE_OF_GROUP else self._choices(node)
        return any(self.is_severity(child, scope) for child in inner)

    def _between(self, node: Node, scope: Scope) -> Node:
        operands = {name: node[name] for name in ("input", "lower", "upper")}
        if not any(self._is_special(operand, scope) for operand in operands.values()):
            return self._children(node, scope)
        return self.rewrite(fill("x >= a AND x <= b", x=node["input"], a=node["lower"], b=node["upper"]), scope)

    def _membership(self, node: Node, scope: Scope) -> Node:
        tested, *items = node["children"]
        by_kind: dict[str | None, list[Node]] = defaultdict(list)
        is_open = self._kind(tested, scope, ask=False) == OPEN
        for item in items:
            by_kind[self._kind(item, scope) if is_open else None].append(item)
        if len(by_kind) == 1:
            return self._comparison(node, node["children"], scope)
        tests = [self._comparison(node, [tested, *group], scope) for group in by_kind.values()]
        return reduce(lambda a, b: fill("a OR b" if node["type"] == "COMPARE_IN" else "a AND b", a=a, b=b), tests)

    def _any_of_query(self, node: Node, scope: Scope) -> Node:
        tested, kind = node["child"], None
        new = self._children(node | {"child": None}, scope)
        if self.is_severity(tested, scope):
            key = severities.identity if _is_equality(node) else severities.rank
            outer = parse_query("SELECT 1 FROM (SELECT 1) AS listed(word)")
            listed = outer | {
                "select_list": [key(parse_expression("word"))],
                "from_table": outer["from_table"] | {"subquery": new["subquery"]},
            }
            return new | {"child": key(self.rewrite(tested, scope)), "subquery": new["subquery"] | {"node": listed}}
        if self._kind(tested, scope, ask=False) == OPEN:
            dtype = scope.type_of(new | {"subquery_type": "SCALAR", "comparison_type": "INVALID"})
            kind = "whole" if dtype in ("BIGINT", "HUGEINT") and _is_equality(node) else kind_of_type(dtype)
            if kind == "whole":  # a fraction equals no integer, but is not null
                parts = {name: self.rewrite(tested, scope, name) for name in ("whole", "double")}
                template = "CASE WHEN whole IS NULL THEN a ELSE b END"
                return fill(template, **parts, a=new | {"child": parts["double"]}, b=new | {"child": parts["whole"]})
        return new | {"child": self.rewrite(tested, scope, kind)}

    def _is_special(self, node: Node, scope: Scope) -> bool:
        return any(self.values_in(node, scope)) or self.is_severity(node, scope)

    def _comparison(self, node: Node, operands: list[Node], scope: Scope) -> Node:
        def read(kind: str | None) -> list[Node]:
            return [self.rewrite(operand, scope, kind) for operand in operands]

        if any(self.is_severity(operand, scope) for operand in operands):
            return _compared(node, self._severities(node, operands, read("string"), scope))
        values = list(dict.fromkeys(value for operand in operands for value in self.values_in(operand, scope)))
        kind = self._common_kind(operands, scope) if values else None
        if kind == OPEN:
            own_kinds = {value.kind for value in values}
            if own_kinds in ({"long"}, {"double"}, {"boolean"}, {"time"}):
                return _compared(node, read(own_kinds.pop()))
            texts, numbers = read("string"), read("double")
            if _is_equality(node):  # one key for each side, so that a join can use a hash table
                keys = zip(read("whole"), numbers, texts, strict=True)
                return _compared(node, [fill("coalesce(w::VARCHAR, n::VARCHAR, t)", w=w, n=n, t=t) for w, n, t in keys])
            return fill(
                "CASE WHEN a IS NULL AND b IS NULL THEN texts ELSE numbers END",
                a=numbers[0],
                b=numbers[1],
                texts=_compared(node, texts),
                numbers=_exact(values, _compared(node, read("whole")), _compared(node, numbers)),
            )
        plain = _compared(node, read(kind))
        if kind != "double" or all(value.kind == "long" for value in values) or self._doubles_suffice(operands, scope):
            return plain
        return _exact(values, _compared(node, read("whole")), plain)

    def _doubles_suffice(self, operands: list[Node], scope: Scope) -> bool:
        """True for a bare field against small constants."""
        numbers = [literal(node, "INTEGER", "NUMERIC") for node in operands if not self.value(node, scope)]
        are_small = all(number and abs(float(number)) < EXACT_IN_DOUBLE for number in numbers)
        return are_small and len(numbers) == len(operands) - 1

    def _severities(self, node: Node, operands: list[Node], texts: list[Node], scope: Scope) -> list[Node]:
        sources = map(scope.source_of, filter(None, map(column_names, operands)))
        tables = [source.table for source in sources if source]
        if _is_equality(node):
            names = [severities.stored_name(text) for text in texts[1:]]
            if tables == ["events"] and all(names):
                return [texts[0], *filter(None, names)]
            return list(map(severities.identity, texts))
        if tables and not any(tables) and any(map(severities.is_unranked, texts)):
            return texts  # the query's own column of that name, with words of its own
        return list(map(severities.rank, texts))

    # Calls

    def _call(self, node: Node, scope: Scope, wanted: str | None) -> Node:
        name, given = function_name(node), arguments(node)
        condition = next((key for key in ("filter", "filter_expr") if node.get(key)), None)
        call = self._children(node | {"arguments": []} | ({condition: None} if condition else {}), scope)
        call |= {condition: self.rewrite(node[condition], scope, "boolean")} if condition else {}
        for key in {"orders", "arg_orders"} & node.keys():
            call[key] = self.orders(node[key], scope)
        if orders := (node.get("order_bys") or {}).get("orders"):
            if name in _QUANTILES and len(given) == 1:  # WITHIN GROUP names the measured value
                measured = [o | {"expression": self.rewrite(o["expression"], scope, "double")} for o in orders]
                call["order_bys"] = node["order_bys"] | {"orders": measured}
            elif not node.get("distinct") and name != "mode":  # these allow no further key
                call["order_bys"] = node["order_bys"] | {"orders": self.orders(orders, scope)}

        def read(*kinds: str | None) -> Node:
            padded = [*kinds, *[None] * len(given)]
            parts = [self.rewrite(argument, scope, kind) for argument, kind in zip(given, padded, strict=False)]
            return with_arguments(call | {"arguments": node.get("arguments", [])}, parts)

        if name in _ARITHMETIC and any(self.values_in(node, scope)):
            others = [part for part in given if not any(self.values_in(part, scope))]
            if name in ("+", "-") and any(self._kind(part, scope) == "time" for part in others):
                return read("time", "time")
            number = "whole" if wanted == "whole" else "double"
            result = read(number, "long" if name == "round" else number)
            return fill("trunc(x)", x=result) if name == "//" else result  # as it would for integers
        if name in ("min", "max") and len(given) == 1 and self.is_severity(given[0], scope):
            text = self.rewrite(given[0], scope, "string")
            renamed = {"function_name": f"arg_{name}", "qualified_name": {"path": [f"arg_{name}"]}}
            ranked = with_arguments(call, [text, severities.rank(text)]) | renamed
            return fill("coalesce(a, b)", a=ranked, b=read("string"))
        if _ORDERED_ARGUMENT.get(name) == 1 and given[1:] and self.is_severity(given[1], scope):
            first, text, *rest = arguments(read())
            return with_arguments(call, [first, severities.rank(text), *rest])
        is_open = [self._kind(argument, scope, ask=False) == OPEN for argument in given]
        if not any(is_open):
            return read()
        if name in (*_STATISTICS, *_QUANTILES):
            self.measured.update(value.path for value in self.values_in(given[0], scope) if value.path)
            return read("double")
        if name in _OF_TEXT or name in _OF_CONDITIONS:
            return read(*["string" if name in _OF_TEXT else "boolean"] * len(given))
        if (place := _ORDERED_ARGUMENT.get(name)) is not None and is_open[place : place + 1] == [True]:
            value = next(self.values_in(given[place], scope))
            kind = self.ordered_kind(value)
            self.measured.update([value.path] if value.path and kind != value.kind else [])
            return read(*[None] * place, kind)
        if name in ("len", "length") and len(given) == 1:
            return fill("coalesce(a, b)", a=read("list<string>"), b=read("string"))
        # Any other function gets the first kinds that DuckDB accepts for it.
        options = [
            self._options(name, part, scope) if flag else [None] for part, flag in zip(given, is_open, strict=True)
        ]
        for kinds in islice(product(*options), _MOST_TRIES):
            if scope.type_of(attempt := read(*kinds)):
                return attempt
        return read(*(kinds[0] for kinds in options))

    def _options(self, function: str, argument: Node, scope: Scope) -> Sequence[str | None]:
        own = self._own_kind(argument, scope)
        kinds = [own, "string", "double", "long", "time", "boolean", *_LISTS]
        if function == "unnest" or (
            function.startswith(("list_", "array_")) and not function.endswith(("_agg", "_value"))
        ):
            kinds.sort(key=lambda kind: not kind.startswith("list"))
        return list(dict.fromkeys(kinds))

    def orders(
        self, orders: list[Node], scope: Scope, items: Sequence[Node] = (), *, by_all: bool = False
    ) -> list[Node]:
        """Severities sort by rank, and numbers among text by size. `items` are the columns of the SELECT."""
        result = []
        for order in orders:
            key = selected(order["expression"], items)
            first = None
            if self.is_severity(key, scope):
                first = severities.rank(self.rewrite(key | {"alias": ""}, scope))
            elif (value := self.value(key, scope)) and value.kind == "string":
                first = parse_expression(value.as_one_place().read("double"))
            if first:
                # GROUP BY ALL lets nothing be worked out from a key, except by an aggregate.
                is_key = by_all and not any(function_name(part) in _ONE_OF_GROUP for part in walk(key))
                result.append(order | {"expression": fill("any_value(x)", x=first) if is_key else first})
            result.append(order | {"expression": self.rewrite(order["expression"], scope)})
        return result


def selected(key: Node, items: Sequence[Node]) -> Node:
    """The column of the SELECT that a number or an alias in GROUP BY or ORDER BY stands for; else the key itself."""
    if (number := literal(key, "INTEGER")) and 0 < int(number) <= len(items):
        return key if any(item["class"] == "STAR" for item in items[: int(number)]) else items[int(number) - 1]
    names = [name.lower() for name in column_names(key)]
    return next((item for item in items if names == [item.get("alias", "").lower()]), key)


def _is_equality(node: Node) -> bool:
    return str(node.get("comparison_type", node["type"])).removeprefix("COMPARE_") in _EQUALITIES


def _compared(node: Node, operands: list[Node]) -> Node:
    if node["class"] == "COMPARISON":
        return node | {"left": operands[0], "right": operands[1]}
    return node | {"children": operands}


def _exact(values: Sequence[Value], as_integers: Node, as_doubles: Node) -> Node:
    """Doubles would make a long id equal its neighbours, so rows that hold one are compared as integers."""
    is_large = " OR ".join(f"abs({value.read('double')}) >= {EXACT_IN_DOUBLE}" for value in values)
    are_whole = " AND ".join(f"({value.read('whole')} IS NULL) = ({value.read('double')} IS NULL)" for value in values)
    needed = parse_expression(f"({is_large}) AND {are_whole}")
    return fill("CASE WHEN needed THEN a ELSE b END", needed=needed, a=as_integers, b=as_doubles)
