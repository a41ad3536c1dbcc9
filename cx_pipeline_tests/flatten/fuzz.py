"""Holds the decoder against the standard library's parser, on generated and damaged JSON.

NUMBA_BOUNDSCHECK=1 python -m cx_pipeline_tests.flatten.fuzz FIRST_SEED ROUNDS
"""

import json
import math
import random
import struct
import sys

import polars as pl
import pyarrow as pa

from cx_pipeline.fields.kinds import LARGE_LONG, Field, from_json, kind_of
from cx_pipeline.flatten.cells import ints, up_to
from cx_pipeline.flatten.decoder import decode
from cx_pipeline.flatten.row_groups import Gatherer, Part
from cx_pipeline_tests.support.values import comparable, leaves

KEYS = [
    '"a"',
    '"b"',
    '"A"',
    r'"\u0061"',
    '""',
    '"a.b"',
    '"é"',
    r'"q\""',
    r'"\/"',
    r'"\n"',
    f'"{"k" * 31}"',
    f'"{"k" * 70}"',
]
PIECES = [*"ab é😀/\x7f", *(rf"\{letter}" for letter in '"\\/bfnrt'), r"\u0000", r"\u00E9", r"\ud83d\ude00", "x" * 29]
EDGES = [2**53, 2**63, 2**64, 10**19, 2**1024 - 2**970, 0]
NUMBERS = ["-0", "-0.0", "0e999", "1e308", "1.8e308", "0.001e311", "4.9e-324", "2.4703282292062328e-324", "1e-999"]
DAMAGE = [
    *'{}[]",:\\ \t\n\x000eE+.-',
    "",
    r"\ud83d",
    r"\ude00",
    r"\u12",
    "null",
    "NaN",
    "\ufeff",
    "[" * 62,
    '{"a":' * 62,
]


def number(rng):
    sign = rng.choice(["", "-"])
    match rng.randrange(6):
        case 0:
            return f"{sign}{abs(rng.choice(EDGES) + rng.randint(-2, 2))}{rng.choice(['', '', '.0', '.5', 'e0'])}"
        case 1:
            return rng.choice(NUMBERS)
        case 2:
            return repr(struct.unpack("d", rng.randbytes(8))[0])
        case 3:
            return f"{sign}{rng.randrange(10)}.{rng.getrandbits(rng.randrange(1, 200))}E{rng.randint(-330, 310):+}"
    return f"{sign}{rng.randrange(1000)}"


def scalar(rng, kind):
    if kind == 0:
        return f'"{"".join(rng.choices(PIECES, k=rng.randrange(8)))}"'
    return number(rng) if kind == 1 else rng.choice(["true", "false", "true", "false", "null"])


def value(rng, depth, kind=None):
    def spaced(text):
        return text if rng.random() < 0.9 else rng.choice([" ", "\r\n\t"]).join(["", text, ""])

    kind = rng.randrange(5 if depth < 5 else 3) if kind is None else kind
    if kind == 3:
        alike = rng.choice([None, 0, 1, 2])
        return f"[{','.join(spaced(value(rng, depth + 1, alike)) for _ in range(rng.randrange(4))) or spaced('')}]"
    if kind == 4:
        keys = [rng.choice(KEYS) if rng.random() < 0.9 else scalar(rng, 0) for _ in range(rng.randrange(5))]
        return f"{{{','.join(f'{spaced(key)}:{spaced(value(rng, depth + 1))}' for key in keys) or spaced('')}}}"
    return scalar(rng, kind)


def document(rng):
    text = value(rng, 0, 4)
    while rng.random() < 0.3:
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(DAMAGE) + text[at + rng.choice([0, 0, 1, 1, 5, 999]) :]
    return text


def strict_object(text):
    """None for what the product keeps as text. A member that a repeated key replaces must be valid too."""

    def check(item, depth):
        if isinstance(item, list | tuple):
            for child in item:
                check(child, depth + 1)
        if isinstance(item, str):
            item.encode()
        if (isinstance(item, float) and not math.isfinite(item)) or (isinstance(item, list | tuple) and depth > 64):
            raise ValueError

    try:
        check(json.loads(text, object_pairs_hook=lambda pairs: tuple(part for pair in pairs for part in pair)), 1)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed := json.loads(text), dict) else None


def expected(text):
    parsed = strict_object(text)
    values = {"data": text} if parsed is None else dict(leaves("data", parsed))
    return {Field(path, kind_of(item)): comparable(item) for path, item in values.items()}


def decoded(texts, order):
    """By way of every kernel, and of the conversions that follow them."""
    cells, rows = (
        decode([pa.array(texts[:9], pa.string()), pa.array(texts, pa.string())[9:]], "data", order),
        len(texts),
    )
    assert cells.usage(ints([rows // 2, rows]))["values"].sum() == len(cells.cells)
    common = {key: key for key in cells.keys.to_pylist()[:20]}
    columns, left_over = Gatherer(common).gather([Part(pa.record_batch({"n": order}), [cells], up_to(rows)).copy()])
    long = columns.drop("n").with_row_index("row").unpivot(index="row", variable_name="key", value_name="text")
    frame = pl.concat([long.drop_nulls(), *left_over]).with_columns(kind=pl.col("key").str.split(":").list[0])
    found = [{} for _ in texts]
    for (kind,), some in frame.group_by("kind"):
        kind = "long" if kind == LARGE_LONG else kind
        typed = some if kind == "string" else some.with_columns(from_json(pl.col("text"), kind))
        for row, key, item, _ in typed.iter_rows():
            field = Field(Field.from_key(key).path, kind)
            assert field not in found[order[row]]
            found[order[row]][field] = comparable(json.loads(item) if kind == "json" else item)
    return found


def compare(texts, rng=random.Random(0)):  # noqa: B008
    for text, found in zip(texts, decoded(texts, ints(rng.sample(range(len(texts)), len(texts)))), strict=True):
        assert found == expected(text), text


def fuzz(first_seed, rounds):
    for seed in range(first_seed, first_seed + rounds):
        rng = random.Random(seed)
        compare([document(rng) for _ in range(rng.choice([10, 2000]))], rng)


if __name__ == "__main__":
    fuzz(*map(int, sys.argv[1:]))
