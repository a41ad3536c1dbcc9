"""Calls the kernels, which are compiled once and kept in a cache.

Numba's own cache would cost each process 0.4 s and 90 MB to start Numba, holds code for one processor model, and
cannot be read from a read-only folder. So the cache holds a plain object file, and llvmlite alone loads it.
Running this module fills the cache ahead of time.
"""

import ctypes
import fcntl
import hashlib
import logging
import os
import platform
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from numpy.typing import NDArray

from cx_pipeline.flatten.kernels.interface import SIGNATURES

_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)

_log = logging.getLogger(__name__)
_loading = threading.Lock()


def call(name: str, *arguments: NDArray[Any] | int) -> int:
    """The kernel gets a pointer to two integers for each argument: an array's address and length, or the value."""
    pairs: list[int] = []
    for argument, wanted in zip(arguments, SIGNATURES[name], strict=True):
        if isinstance(argument, int) and wanted is int:
            pairs += argument, 0
        elif isinstance(argument, np.ndarray) and argument.dtype == wanted and argument.flags.c_contiguous:
            pairs += argument.ctypes.data, argument.size
        else:
            raise TypeError(f"Argument {len(pairs) // 2} of {name} must be {wanted}, in one piece.")
    if os.environ.get("NUMBA_BOUNDSCHECK") == "1":  # only Numba can raise the IndexError
        from cx_pipeline.flatten.kernels.compiler import kernel_named

        return kernel_named(name)(*(one if isinstance(one, int) else _as_c_sees_it(one) for one in arguments))
    with _loading:
        function = _functions()[1][name]
    return function(np.array(pairs, np.int64).tobytes())


def _as_c_sees_it(array: NDArray[Any]) -> NDArray[Any]:
    """Flat, and writable."""
    return np.frombuffer(memoryview((ctypes.c_char * array.nbytes).from_address(array.ctypes.data)), array.dtype)


@cache
def _functions() -> tuple[object, dict[str, Callable[[bytes], int]]]:
    """With the engine that keeps them alive."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # No processor model is named, so an image that was built on one machine starts without compiling on another.
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True)
    code = _cached_code(machine)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, {name: _C_FUNCTION(engine.get_function_address(name)) for name in SIGNATURES}


def cache_path() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "cx_pipeline"  # noqa: PTH111
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    digest = hashlib.sha256(f"{sys.platform} {platform.machine()} {llvmlite.__version__}".encode() + sources)
    return Path(os.environ.get("CX_CACHE_DIR") or usual) / f"kernels-{digest.hexdigest()[:20]}"


def _cached_code(machine: Any) -> bytes:
    path = cache_path()
    if code := _read(path):
        return code
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # of processes that start together, one compiles
            if not (code := _read(path)):
                code = _compile(machine, "This happens once.")
                file.truncate(0)
                file.write(hashlib.sha256(code).digest() + code)
        return code
    except OSError as error:
        advice = (
            f"It cannot be kept in {path.parent} ({error.strerror}); set CX_CACHE_DIR to a folder that can be written."
        )
        return code or _compile(machine, advice)


def _read(path: Path) -> bytes | None:
    """The file starts with its own checksum, since damaged or half-written code would crash the process."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return None


def _compile(machine: Any, remark: str) -> bytes:
    _log.warning("Compiling the JSON decoder, which takes some seconds. %s", remark)
    from cx_pipeline.flatten.kernels.compiler import object_file

    return object_file(machine)


if __name__ == "__main__":
    _functions()
