"""How a value reads as another kind. A path's plain column holds every value that reads as its kind."""

import polars as pl

from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE, NUMBER_TEXT, to_json

_BOOLEANS = {"true": True, "false": False}


def read_as(values: pl.Expr, kind: str, wanted: str) -> pl.Expr | None:
    """Null for each value that does not read as `wanted`, and None if no value of that kind ever does."""
    match kind, wanted:
        case _ if kind == wanted:
            return values
        case "long" | "double" | "boolean", "string":
            return to_json(values, kind)
        case "json", "string":  # an integer past 64 bits, or else an array
            return pl.when(~values.str.starts_with("[")).then(values)
        case "long", "double":
            return values.cast(pl.Float64)
        case "json", "double":
            return _finite(values)
        case "string", "double":
            return _finite(pl.when(values.str.contains(NUMBER_TEXT)).then(values))
        case "double", "long":
            return pl.when(values == values.floor()).then(values).cast(pl.Int64, strict=False)
        case "string", "long":
            return _whole(pl.when(values.str.contains(NUMBER_TEXT)).then(values))
        case "string", "boolean":
            return values.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
    return None


def read_json_as(texts: pl.Expr, wanted: str) -> pl.Expr | None:
    """The same for values of any kind that are JSON text, as in `overflow`."""
    is_string = texts.str.starts_with('"')
    strings, others = pl.when(is_string).then(texts).str.json_decode(pl.String), pl.when(~is_string).then(texts)
    if (from_strings := read_as(strings, "string", wanted)) is None:
        return None
    from_others = (
        _whole(others) if wanted == "long" else read_as(others, "string" if wanted == "boolean" else "json", wanted)
    )
    return pl.coalesce(from_strings, from_others)


def is_exact_in_both(numbers: pl.Expr, kind: str) -> pl.Expr:
    """True where a long and a double are the same number, so that either column can hold it alone."""
    is_small = numbers.is_between(-EXACT_IN_DOUBLE, EXACT_IN_DOUBLE)
    return is_small if kind == "long" else is_small & (numbers == numbers.floor())


def _finite(texts: pl.Expr) -> pl.Expr:
    numbers = texts.cast(pl.Float64, strict=False)
    return pl.when(numbers.is_finite()).then(numbers)


def _whole(texts: pl.Expr) -> pl.Expr:
    fractions = pl.when(texts.str.contains("[.eE]")).then(texts).cast(pl.Float64, strict=False)
    return pl.coalesce(texts.cast(pl.Int64, strict=False), read_as(fractions, "double", "long"))
