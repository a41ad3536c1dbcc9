"""Applies `drop`, `hash` and `mask` to cells, in whichever form they hold a value."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from cx_pipeline.fields.kinds import Field, json_kinds
from cx_pipeline.fields.paths import ANY_DEPTH, ANY_KEY, format_path, parse_path, parse_pattern
from cx_pipeline.fields.patterns import Patterns
from cx_pipeline.flatten.cells import Cells, Flags, ints
from cx_pipeline.flatten.kernels.interface import Ints
from cx_pipeline.flatten.pieces import path_of_key
from cx_pipeline.privacy.hashing import HASH, hashed
from cx_pipeline.privacy.masks import mask_of, names_a_secret
from cx_pipeline.privacy.nested import JSON_START, Nested
from cx_pipeline.settings.rules import Rule

Touched = dict[Rule, Flags]
"""For each rule, which rows it has changed."""

_NO_RULE = -1
_NEVER_CHANGED = ("timestamp", "source_file")
_ESCAPES = r"\\u[0-9a-fA-F]{4}|\\/"


class _Changes(NamedTuple):
    values: Ints
    texts: pl.Series


class ValueRules:
    """Thread-safe."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._path_rules = [rule for action in ("drop", "hash") for rule in rules if rule.action == action]
        self._drops = sum(rule.action == "drop" for rule in rules)
        paths = [parse_pattern(rule.text) for rule in self._path_rules]
        self._patterns = Patterns([(*keys, ANY_DEPTH) for keys in paths])
        self._masks = {rule: mask_of(rule) for rule in rules if rule.action == "mask"}
        self._masks_secrets = any(rule.name == "secret" for rule in self._masks)
        self._mask_hint = "|".join(f"(?:{mask.hint})" for mask in self._masks.values())
        last_keys = ('"' if keys[-1] in (ANY_KEY, ANY_DEPTH) or '"' in keys[-1] else keys[-1] for keys in paths)
        self._json_hint = "|".join([*map(pl.escape_regex, last_keys), _ESCAPES])

    def apply(self, cells: Cells) -> tuple[Cells, Touched]:
        if not (self._path_rules or self._masks) or not len(cells.fields):
            return cells, {}
        keys = self._describe(cells.keys.to_pylist())
        texts, rule_of = pl.Series(cells.texts), keys["rule"].to_numpy().take(cells.fields)
        changed: dict[Rule, list[int]] = defaultdict(list)
        is_dropped = (rule_of != _NO_RULE) & (rule_of < self._drops)
        is_hashed = (rule_of >= self._drops) & ~keys["is_array"].to_numpy().take(cells.fields)
        changes = [self._hashed(keys, cells, texts, ints(np.flatnonzero(is_hashed)), changed)]
        is_open = ~is_dropped & ~is_hashed & keys["has_text"].to_numpy().take(cells.fields)
        plain, nested = (ints(np.flatnonzero(flags & is_open)) for flags in self._suspects(keys, cells, texts))
        changes += [self._masked(keys, cells, texts, plain, changed), self._edited(keys, cells, texts, nested, changed)]
        for number in np.unique(rule_of[is_dropped]):
            changed[self._path_rules[number]] += np.flatnonzero(rule_of == number).tolist()
        touched = {rule: cells.rows_with(ints(values)) for rule, values in changed.items() if values}
        cells = _with_changes(cells, keys, changes).without(is_dropped)
        return self._with_masked_keys(cells, touched), touched

    def _describe(self, names: list[str]) -> pl.DataFrame:
        rows = []
        for name in names:
            path, kind = path_of_key(name), Field.from_key(name).kind if ":" in name else "string"
            state = frozenset() if name in _NEVER_CHANGED else self._patterns.at(path)
            rule, is_array = self._patterns.first_match(state), kind.startswith(("list", "json"))
            has_text = name not in _NEVER_CHANGED and kind != "boolean"
            rows.append(
                (
                    name,
                    path,
                    kind,
                    parse_path(path)[-1],
                    _NO_RULE if rule is None else rule,
                    bool(state),
                    is_array,
                    has_text,
                )
            )
        return pl.DataFrame(
            rows, ["name", "path", "kind", "last", "rule", "may_match", "is_array", "has_text"], orient="row"
        )

    def _suspects(self, keys: pl.DataFrame, cells: Cells, texts: pl.Series) -> tuple[Flags, Flags]:
        """The values that may have to change: those that are plain text, and those that hold JSON."""

        def of_key(flags: pl.Series) -> Flags:
            return flags.to_numpy().take(cells.fields)

        def holds(pattern: str, among: Flags) -> Flags:
            found, places = np.zeros_like(among), np.flatnonzero(among)
            found[places] = texts[places].str.contains(pattern).to_numpy()
            return found

        is_suspect = of_key(keys["rule"] != _NO_RULE)
        if self._masks:
            is_suspect |= texts.str.contains(f"{self._mask_hint}|{_ESCAPES}").to_numpy()
        if self._masks_secrets:
            is_suspect |= of_key(names_a_secret(keys["last"]))
        may_hold_member = holds(
            self._json_hint, of_key(keys["may_match"] & keys["kind"].is_in(["string", "json", "list<string>"]))
        )
        candidates = is_suspect | may_hold_member
        is_nested = candidates & of_key(keys["is_array"]) | holds(JSON_START, candidates)
        return is_suspect & ~is_nested, is_nested

    def _hashed(
        self, keys: pl.DataFrame, cells: Cells, texts: pl.Series, values: Ints, changed: dict[Rule, list[int]]
    ) -> _Changes:
        new = []
        for value, text, (kind, rule) in zip(
            values.tolist(), texts[values], keys[["kind", "rule"]][cells.fields[values]].iter_rows(), strict=True
        ):
            new.append(hashed(text, kind == "string"))
            changed[self._path_rules[rule]] += [value] if new[-1] != text else []
        return _Changes(values, pl.Series(new, dtype=pl.String))

    def _masked(
        self, keys: pl.DataFrame, cells: Cells, texts: pl.Series, values: Ints, changed: dict[Rule, list[int]]
    ) -> _Changes:
        masked = self._mask(texts[values], keys["last"][cells.fields[values]], values, changed)
        return _only_changed(_Changes(values, masked), texts)

    def _edited(
        self, keys: pl.DataFrame, cells: Cells, texts: pl.Series, values: Ints, changed: dict[Rule, list[int]]
    ) -> _Changes:
        nested, owners = Nested(self._patterns, self._drops, hashed), list[int]()
        writers: list[Callable[[], str]] = []
        described = keys[["path", "last", "is_array"]][cells.fields[values]].iter_rows()
        for value, text, (path, last, is_array) in zip(values.tolist(), texts[values], described, strict=True):
            writers.append(nested.read(text, self._patterns.at(path), last, is_array=is_array))
            owners += [value] * (len(nested.leaves) - len(owners))
            while nested.matched:
                changed[self._path_rules[nested.matched.pop()]].append(value)
        if self._masks:
            before, names = (
                pl.Series([getattr(leaf, name) for leaf in nested.leaves], dtype=pl.String) for name in ("text", "key")
            )
            for leaf, text in zip(nested.leaves, self._mask(before, names, ints(owners), changed), strict=True):
                leaf.text = text
        return _only_changed(_Changes(values, pl.Series([write() for write in writers], dtype=pl.String)), texts)

    def _mask(self, texts: pl.Series, keys: pl.Series, owners: Ints, changed: dict[Rule, list[int]]) -> pl.Series:
        for rule, mask in self._masks.items() if len(texts) else ():
            masked = texts.zip_with(texts.str.contains(HASH), mask.replace(texts, keys))
            changed[rule] += owners[(masked != texts).to_numpy()].tolist()
            texts = masked
        return texts

    def _with_masked_keys(self, cells: Cells, touched: Touched) -> Cells:
        """Keys of one object that come to read the same are numbered, so that each keeps its value."""
        names = cells.keys.to_pylist() if self._masks else []
        paths = {number: parse_path(Field.from_key(name).path) for number, name in enumerate(names) if ":" in name}
        steps, changed = list({key for keys in paths.values() for key in keys[1:]}), defaultdict[Rule, list[int]](list)
        before = pl.Series(steps, dtype=pl.String)
        after = self._mask(before, pl.repeat("", len(steps), eager=True), ints(range(len(steps))), changed)
        masked = {old: new for old, new in zip(steps, after, strict=True) if old != new}
        if not masked:
            return cells
        for rule, numbers in changed.items():
            its_keys = {steps[number] for number in numbers}
            fields = [number for number, keys in paths.items() if not its_keys.isdisjoint(keys[1:])]
            touched[rule] = cells.rows_with(ints(np.flatnonzero(np.isin(cells.fields, fields)))) | touched.get(
                rule, False
            )
        places = cells.cells_of([number for number, keys in paths.items() if not masked.keys().isdisjoint(keys[1:])])
        alike: dict[object, dict[str, int]] = defaultdict(dict)
        new_keys = []
        for document, field in zip(
            cells.documents_of(places).tolist(), cells.fields[cells.cells[places]].tolist(), strict=True
        ):
            root, *keys = paths[field]
            for depth, key in enumerate(keys):
                if key in masked:
                    known = alike[document, masked[key], *keys[:depth]]
                    number = known.setdefault(key, len(known) + 1)
                    keys[depth] = masked[key] + (f" {number}" if number > 1 else "")
            new_keys.append(Field(format_path((root, *keys)), Field.from_key(names[field]).kind).key)
        return cells.with_keys(places, pl.Series(new_keys, dtype=pl.String))


def _only_changed(changes: _Changes, texts: pl.Series) -> _Changes:
    is_changed = changes.texts != texts[changes.values]
    return _Changes(changes.values[is_changed.to_numpy()], changes.texts.filter(is_changed))


def _with_changes(cells: Cells, keys: pl.DataFrame, changes: list[_Changes]) -> Cells:
    """A number that has changed is a string now, and an array may be of another kind."""
    values, texts = np.concatenate([one.values for one in changes]), pl.concat([one.texts for one in changes])
    if not len(values):
        return cells
    described = keys[cells.fields[values]].with_columns(text=texts)
    kinds = json_kinds(described.select(pl.when("is_array").then("text").otherwise(pl.lit('""'))).to_series())
    names = described.select(
        pl.when(pl.col("name").str.contains(":")).then(kinds + ":" + pl.col("path")).otherwise("name")
    )
    was_number = pl.col("is_array") & (kinds == "string")  # an integer past 64 bits is of the kind `json`
    unquoted = described.select(pl.when(was_number).then("text").str.json_decode(pl.String).fill_null(pl.col("text")))
    return cells.with_values(values, names.to_series(), unquoted.to_series())
