"""Decorators that compile hot loops with numba. Import their users lazily, because numba is slow to load."""

import hashlib
import inspect
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from platformdirs import user_cache_path

_MODULE_PATH = Path(__file__)
_INSTALLATION_ID = hashlib.sha256(bytes(_MODULE_PATH)).hexdigest()[:16]
_TOOLCHAIN = (sys.version, numba.__version__, np.__version__, _MODULE_PATH.read_bytes())
# What a change to numba's private interface raises. Kernels then run without the disk cache.
_INTERFACE_ERRORS = (ImportError, AttributeError, TypeError)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first call, cache on disk, and release the GIL while running."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(*_INTERFACE_ERRORS):
        compiled._cache = _KernelCache(function, compiled._cache)
    return cast(F, compiled)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small helper and inline it into the kernels that call it."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def step[F: Callable[..., Any]](function: F) -> F:
    """Compile an inlined helper of a kernel's inner loop. It must not allocate: reference counting is off."""
    return register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function)


def shared_step[F: Callable[..., Any]](function: F) -> F:
    """Like `step`, but called instead of inlined, which reduces compile time."""
    return register_jitable(_nrt=False, error_model="numpy")(function)


def _compile_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` from a contiguous array, by flat index. An out-of-range index is harmless."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, high locality, data

    return types.void(array, types.int64), emit


prefetch = cast(Callable[[Any, Any], None], intrinsic(_compile_prefetch))
PREFETCH_DISTANCE = 16  # Lookups between a prefetch and its read.


class _KernelCache:
    """A disk cache with one file per kernel signature, validated by a checksum of all compiler inputs.

    numba's cache misses an edit to a helper or constant in another file, can pair a signature with the wrong
    code when two processes write at once, and initializes the whole compiler to read one entry.
    """

    def __init__(self, function: Callable[..., Any], null_cache: Any) -> None:
        self._function, self._null_cache = function, null_cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._null_cache, name)

    def load_overload(self, signature: Any, context: Any, *_: object) -> Any:
        with suppress(*_INTERFACE_ERRORS):
            return self._load(signature, context)
        return None

    def save_overload(self, signature: Any, result: Any, *_: object) -> None:
        with suppress(*_INTERFACE_ERRORS):
            self._save(signature, result)

    def _load(self, signature: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult
        from numba.core.runtime.nrt import rtsys

        paths, compute_checksum = self._resolve_entry(signature, context.codegen())
        for path in paths:
            with suppress(OSError):
                stored = path.read_bytes()
                if stored[:32] == compute_checksum(code := stored[32:]):
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def _save(self, signature: Any, result: Any) -> None:
        """Write to the first writable cache directory. If there is none, each process compiles again."""
        from numba.core import serialize

        assert not result.library.has_dynamic_globals, "Pass a large array as an argument."
        paths, compute_checksum = self._resolve_entry(signature, result.codegen)
        code = serialize.dumps(result._reduce())
        for path in paths:
            temporary_path = path.with_name(secrets.token_hex(8))
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(compute_checksum(code) + code)
                temporary_path.replace(path)
                return
            except OSError:
                with suppress(OSError):
                    temporary_path.unlink()

    def _resolve_entry(self, signature: Any, codegen: Any) -> tuple[list[Path], Callable[[bytes], bytes]]:
        """Return the entry's candidate paths, and a function that computes its checksum from the code."""
        argument_types = getattr(signature, "args", signature)
        variant = _compute_digest(
            (sys.implementation.cache_tag, codegen.magic_tuple(), *map(str, argument_types))
        )
        name = f"{self._function.__module__}.{self._function.__name__}-{variant.hex()[:16]}"
        directories = [_MODULE_PATH.with_name("__pycache__"), user_cache_path("hushlake") / _INSTALLATION_ID]
        if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
            directories = [Path(configured_directory)]
        fields = [getattr(argument_type, "fields", None) for argument_type in argument_types]
        input_digest = _compute_digest((_TOOLCHAIN, fields, *_iter_compiler_inputs(self._function, set())))
        return (
            [directory / "kernels" / name for directory in directories],
            lambda code: hashlib.sha256(input_digest + code).digest(),
        )


def _compute_digest(parts: tuple[object, ...]) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _iter_compiler_inputs(value: Any, seen: set[object]) -> Iterator[object]:
    """Yield what the compiler reads from `value`. For a function, that is its code and the globals
    it uses.
    """
    if isinstance(value, np.ndarray):
        yield value.dtype, value.shape, _compute_digest((value.tobytes(),))
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", None)
        for item in value:
            yield from _iter_compiler_inputs(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _iter_compiler_inputs(value.co_consts, seen)
    elif isinstance(value, ModuleType | type):
        yield value.__name__, getattr(value, "_fields", None)
    elif not callable(value):
        yield value
    elif not inspect.isfunction(function := inspect.unwrap(value)) or not _is_application_module(
        function.__module__
    ):
        yield getattr(function, "__name__", None)
    elif function not in seen:
        seen.add(function)
        closure_values = tuple(cell.cell_contents for cell in function.__closure__ or ())
        yield from _iter_compiler_inputs((function.__code__, function.__defaults__, closure_values), seen)
        for name, global_value in _iter_referenced_globals(
            function.__globals__, _list_referenced_names(function.__code__)
        ):
            yield name
            yield from _iter_compiler_inputs(global_value, seen)


def _list_referenced_names(code: CodeType) -> list[str]:
    nested_names = (
        name
        for constant in code.co_consts
        if isinstance(constant, CodeType)
        for name in _list_referenced_names(constant)
    )
    return [*code.co_names, *nested_names]


def _iter_referenced_globals(namespace: dict[str, Any], names: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield the entries of `namespace` in `names`, and the matching members of application modules among
    them.
    """
    for name in names:
        if name in namespace:
            yield name, (value := namespace[name])
            if isinstance(value, ModuleType) and _is_application_module(value.__name__):
                yield from _iter_referenced_globals(vars(value), [other for other in names if other != name])


def _is_application_module(module: str) -> bool:
    return module.partition(".")[0] not in {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
