"""Has Numba compile the kernels to an object file that runs without it."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types
from numba.extending import intrinsic

from cx_pipeline.flatten.kernels.interface import SIGNATURES


def kernel_named(name: str) -> Callable[..., int]:
    module, function = name.split(".")
    found: Callable[..., int] = getattr(import_module(f"{__package__}.{module}"), function)
    return found


def object_file(machine: llvm.TargetMachine) -> bytes:
    """It exports each kernel under its name, as a C function of one pointer: see `machine_code.call`."""
    whole = llvm.parse_assembly("")
    for name in SIGNATURES:
        entry = _entry(name)
        module = llvm.parse_assembly(entry.inspect_llvm())
        module.get_function(entry.native_name).name = name
        for value in [*module.functions, *module.global_variables]:
            if not value.is_declaration and value.name != name:
                value.linkage = "internal"
        whole.link_in(module)
    whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
    # With nothing else exported, this finds that no kernel raises, and drops the calls to Python that would report it.
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(whole, passes)
    if needed := [one.name for one in whole.functions if one.is_declaration and not one.name.startswith("llvm.")]:
        raise RuntimeError(f"The kernels must stand alone, but they call {', '.join(needed)}.")
    code: bytes = machine.emit_object(whole)
    return code


def _entry(name: str) -> Any:
    kernel = kernel_named(name)
    arguments_type = types.Tuple(
        [types.int64 if item is int else types.Array(numba.from_dtype(item), 1, "C") for item in SIGNATURES[name]]
    )

    def unpack(context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = []
        for index, argument_type in enumerate(arguments_type):
            first, length = (builder.load(builder.gep(values[0], [_int(context, 2 * index + n)])) for n in (0, 1))
            is_array = isinstance(argument_type, types.Array)
            arguments.append(_array(context, builder, argument_type, first, length) if is_array else first)
        return context.make_tuple(builder, arguments_type, arguments)

    arguments_at = intrinsic(lambda _, pointer: (arguments_type(pointer), unpack))
    signature = types.int64(types.CPointer(types.int64))
    return numba.cfunc(signature, _nrt=False)(lambda pointer: kernel(*arguments_at(pointer)))


def _array(context: Any, builder: Any, array_type: Any, address: Any, length: Any) -> Any:
    array = context.make_array(array_type)(context, builder)
    size = _int(context, context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


def _int(context: Any, number: int) -> Any:
    return context.get_constant(types.int64, number)
