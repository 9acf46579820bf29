"""Decorators that compile kernels. This is the only module that uses numba's private API."""

import logging
import pickle
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils as cgutils  # re-exported for the modules that emit LLVM code
from numba.core import compiler, serialize, types
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

from sklearn_isa._backends.numba.cache import get_cache_paths, read_cache_file, write_cache_file

# Most kernels allocate nothing. Without numba's runtime (NRT), slicing an array updates no
# reference count, for which threads would contend.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Numba's annotations wrongly count an intrinsic's typing context among its arguments.
intrinsic: Any = numba.extending.intrinsic


@cache
def _log_compilation_once() -> None:
    logging.getLogger("sklearn_isa").warning(
        "sklearn-isa is compiling its CPU kernels, which takes up to 20 s. They are then cached."
    )


class _KernelCache(NullCache):
    """Connects a numba dispatcher to the files of `cache.py`."""

    def __init__(self, function: Callable[..., Any], dependency_version: str) -> None:
        self._function, self._dependency_version = function, dependency_version

    def _get_paths(self, signature: Any) -> list[Any]:
        processor = cpu_target.target_context.codegen().magic_tuple()
        return get_cache_paths(self._function, (signature, processor, self._dependency_version))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (payload := read_cache_file(self._get_paths(sig))) is None:
            _log_compilation_once()
            return None
        target_context.refresh()
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        write_cache_file(self._get_paths(sig), serialize.dumps(cres._reduce()))


class _KernelLibrary(JITCodeLibrary):
    """LLVM code that is linked and optimized once, as a whole.

    Numba would link, optimize and generate machine code at every level of the call graph, which
    more than doubles the compilation time.
    """

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        if isinstance(library, _SubroutineLibrary):
            self._linking_libraries += library._linking_libraries

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = "internal"  # lets LLVM drop the unused arguments
            elif function.name.startswith("_ZN7cpython"):  # only unpacks the Python arguments
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        tuning = binding.PipelineTuningOptions(speed_level=3)
        tuning.loop_unrolling = False
        pass_builder = binding.create_pass_builder(self._codegen._tm, tuning)
        pass_manager = pass_builder.getModulePassManager()
        pass_manager.add_refprune_pass()
        pass_manager.run(self._final_module, pass_builder)


class _SubroutineLibrary(_KernelLibrary):
    """LLVM code that stays unoptimized until a kernel links it."""

    def finalize(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        return super().define_pipelines()


def kernel(
    function: Callable[..., Any], allocates: bool = False, dependency_version: str = ""
) -> Any:
    """Compile a function on its first call from Python, and cache it on disk.

    ``allocates`` allows it to create arrays. ``dependency_version`` is the version of any
    third-party code that it calls.
    """
    options: Any = _OPTIONS | {"_nrt": allocates, "nogil": True, "pipeline_class": _KernelCompiler}
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = _KernelCache(function, dependency_version)
    return dispatcher


def subroutine(function: Callable[..., Any], inline: bool = False, allocates: bool = False) -> Any:
    """Make a function callable from kernels, with positional arguments. It is cached with them."""

    @cache
    def compile_for(argument_types: tuple[Any, ...]) -> Any:
        flags: Any = compiler.Flags()
        target_context = cpu_target.target_context
        options = _OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "forceinline": inline}
        cpu_target.options.parse_as_flags(flags, options | {"_nrt": allocates})
        flags.no_compile = True
        library = _SubroutineLibrary(target_context.codegen(), function.__name__)
        contexts = cpu_target.typing_context, target_context
        result = compiler.compile_extra(
            *contexts, function, argument_types, None, flags, {}, library
        )
        if not inline:
            library.get_function(result.fndesc.mangled_name).add_function_attribute("noinline")
        return result

    @wraps(function)
    def infer_signature(*argument_types: Any) -> Any:
        return compile_for(tuple(map(types.unliteral, argument_types))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compile_for(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    type_callable(function)(lambda typing_context: infer_signature)
    return function


# For subroutines so short that passing their array arguments would dominate.
inline_subroutine = partial(subroutine, inline=True)


def make_library(module: ir.Module) -> Any:
    """Return a library of handwritten LLVM code, for ``context.add_linking_libs``."""
    library = _SubroutineLibrary(cpu_target.target_context.codegen(), module.name)
    module.triple = binding.get_process_triple()
    library.add_ir_module(module)
    library.finalize()
    return library


def has_avx512() -> bool:
    return "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
