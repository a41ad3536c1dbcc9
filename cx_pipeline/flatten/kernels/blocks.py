"""The decorator of every kernel, and the few steps on many bytes at once that Python has no words for."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from cx_pipeline.flatten.kernels.interface import SIGNATURES, Bytes

Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK = 32
_BLOCK = ir.VectorType(ir.IntType(8), BLOCK)


def kernel(function: Function) -> Function:
    """Without Numba's reference counts and division checks, the code needs nothing of Numba or Python to run."""
    is_inner = not any(name.endswith(f".{function.__name__}") for name in SIGNATURES)
    options = {"no_cfunc_wrapper": True, "no_cpython_wrapper": is_inner}  # they take long to compile
    return cast(Function, njit(function, _nrt=False, error_model="numpy", forceinline=True, **options))


@kernel
def byte(text: Bytes, at: int) -> int:
    """An unsigned index spares the test for one that counts from the end."""
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any, item: Any, size: int) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    for index in (at, builder.add(at, at.type(size - 1))) if context.enable_boundscheck else ():
        cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), item.as_pointer())


def _first_true(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(BLOCK))
    return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))


def _word(_: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, text, *values, ir.IntType(64), 8), align=1)  # type: ignore[call-arg]

    return types.uint64(text, types.int64), generate


def _copy_block(_: Any, text: Any, at: Any, out: Any, to: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        block = builder.load(_pointer(context, builder, text, values[0], values[1], _BLOCK, BLOCK), align=1)
        builder.store(block, _pointer(context, builder, out, values[2], values[3], _BLOCK, BLOCK), align=1)
        quotes, backslashes, controls = (
            builder.icmp_unsigned(operator, block, _BLOCK([ord(character)] * BLOCK))
            for operator, character in [("==", '"'), ("==", "\\"), ("<", " ")]
        )
        return _first_true(builder, builder.or_(builder.or_(quotes, backslashes), controls))

    return types.int64(text, types.int64, out, types.int64), generate


def _equal_bytes(_: Any, text: Any, at: Any, other: Any, other_at: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        left = builder.load(_pointer(context, builder, text, values[0], values[1], _BLOCK, BLOCK), align=1)
        right = builder.load(_pointer(context, builder, other, values[2], values[3], _BLOCK, BLOCK), align=1)
        return _first_true(builder, builder.icmp_unsigned("!=", left, right))

    return types.int64(text, types.int64, other, types.int64), generate


def _prefetch(_: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer, number = _pointer(context, builder, text, *values, ir.IntType(8), 1), ir.IntType(32)  # type: ignore[call-arg]
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [pointer, number(0), number(3), number(1)])  # for reading, to keep, as data

    return types.void(text, types.int64), generate


prefetch: Callable[[Bytes, int], None] = intrinsic(_prefetch)
"""Asks the processor to bring a byte and its neighbours into its cache, and does not wait."""

word: Callable[[Bytes, int], np.uint64] = intrinsic(_word)
"""Eight bytes as one number, the first of them lowest."""

copy_block: Callable[[Bytes, int, Bytes, int], int] = intrinsic(_copy_block)
"""Copies a block, and returns how many of its bytes come before a quote, a backslash or a control character."""

equal_bytes: Callable[[Bytes, int, Bytes, int], int] = intrinsic(_equal_bytes)
"""How many bytes two blocks have in common before they differ."""


@kernel
def copy_bytes(text: Bytes, start: int, end: int, out: Bytes, to: int) -> int:
    """Returns the new end of `out`."""
    for done in range(0, end - start, BLOCK):
        copy_block(text, start + done, out, to + done)
    return to + end - start


@kernel
def are_equal(text: Bytes, at: int, other: Bytes, other_at: int, length: int) -> bool:
    done = 0
    while True:
        equal = equal_bytes(text, at + done, other, other_at + done)
        done += equal
        if done >= length or equal < BLOCK:
            return done >= length


@kernel
def first_bytes(eight: np.uint64, count: int) -> np.uint64:
    """The shift is made in two halves, since one by all 64 bits is undefined."""
    half = np.uint64(4 * min(count, 8))
    return eight & ((np.uint64(1) << half << half) - np.uint64(1))
