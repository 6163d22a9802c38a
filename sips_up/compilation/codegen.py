"""numba compiler pipelines that optimise each kernel once, together with its routines."""

from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _UnoptimisedLibrary(JITCodeLibrary):
    """A routine's code, left as LLVM IR for kernels to link in.

    By default numba optimises and assembles each routine with all its callees, so that the deepest code is compiled
    once for each level above it. With this library, only kernels are optimised and assembled.
    """

    def _optimize_final_module(self) -> None:
        """Save the unoptimised IR for linking, and strip the module to be assembled of all its functions."""
        untyped_self: Any = self
        untyped_self._finalized = True
        untyped_self._get_module_for_linking()  # caches a copy, which callers link
        # Assemble only the global variables in which numba stores each function's environment.
        environment_globals = [
            str(variable) for variable in untyped_self._final_module.global_variables if "NumbaEnv" in variable.name
        ]
        untyped_self._final_module = parse_assembly("\n".join(environment_globals))


class RoutineCompiler(Compiler):
    """The numba pipeline for routines, which leaves their code as unoptimised LLVM IR."""

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *args: Any) -> None:
        """Initialise numba's `Compiler`, replacing its library argument `_` with one that skips optimisation."""
        super().__init__(
            typing_context, target_context, _UnoptimisedLibrary(target_context.codegen(), "routine"), *args
        )


class _KernelLibrary(JITCodeLibrary):
    """A kernel's code, with its routines given internal linkage.

    LLVM can then remove their unused arguments. A search's arrays expand to hundreds of arguments.
    """

    def _optimize_final_module(self) -> None:
        """Give the kernel's linked callees internal linkage, and then optimise the LLVM module."""
        untyped_self: Any = self
        for function in untyped_self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and function.name.startswith("_ZN"):
                function.linkage = Linkage.internal
        # Let LLVM discard unused environments, or loading the kernel would import the module of each.
        for variable in untyped_self._final_module.global_variables:
            if variable.linkage == Linkage.common:
                variable.linkage = Linkage.linkonce_odr
        super()._optimize_final_module()

    def serialize_using_object_code(self) -> tuple[str, str, tuple[bytes, bytes]]:
        """Return the library's name, the format tag "object", and its object code paired with stub bitcode.

        The stub declares only the exported symbols. By default numba stores all the IR, and parses it at each load.
        """
        untyped_self: Any = self
        module = untyped_self._final_module
        declarations = [
            f'@"{symbol.name}" = global i8 0'
            for symbol in (*module.functions, *module.global_variables)
            if not symbol.is_declaration and symbol.linkage not in (Linkage.internal, Linkage.private)
        ]
        bitcode = parse_assembly("\n".join(declarations)).as_bitcode()
        return untyped_self.name, "object", (untyped_self._get_compiled_object(), bitcode)


class KernelCompiler(Compiler):
    """The numba pipeline for kernels, which optimises each together with its routines."""

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *args: Any) -> None:
        """Initialise numba's `Compiler`, replacing its library argument `_` with a cacheable `_KernelLibrary`."""
        library = _KernelLibrary(target_context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *args)
