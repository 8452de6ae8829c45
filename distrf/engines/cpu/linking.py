"""Turn a kernel and its helpers into machine code in one go.

Numba would optimise each helper and make machine code of it, and then again in every caller, all
the way up. Here a helper is only translated to LLVM's language, once for each list of argument
types. A kernel's library links all that it reaches, and optimises the whole once.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler, ir, ir_utils, typed_passes, typing, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model, typeof_impl

OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# For closures and arithmetic on whole arrays, which kernels do not have.
_IDLE_PASSES = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites


class _Part(codegen.JITCodeLibrary):
    """A helper's code, as it was written, and the libraries of all that it calls."""

    def __init__(self, name: str, apart: bool) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self._apart = apart
        self.modules: list[Any] = []
        self.called: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if self._apart and not function.is_declaration and not function.linkage:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def add_llvm_module(self, module: Any) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.called.append(library)


class _Whole(codegen.JITCodeLibrary):
    """A kernel's code."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.enable_object_caching()
        self._parts: set[_Part] = set()
        self._helpers: list[str] = []

    def add_linking_library(self, library: Any) -> None:
        if not isinstance(library, _Part):
            super().add_linking_library(library)
        elif library not in self._parts:
            self._parts.add(library)
            for module in library.modules:
                self._helpers += [own.name for own in module.functions if not own.is_declaration]
                self.add_llvm_module(module.clone())
            for called in library.called:
                self.add_linking_library(called)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        helpers = set(self._helpers)
        for function in self._final_module.functions:
            if function.name in helpers:  # so that it is dropped once it has been inlined
                function.linkage = binding.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


@register_pass(mutates_CFG=False, analysis_only=False)
class _FixFields(FunctionPass):
    """Put constants for the fields that an argument's class has `FIXED`.

    Numba then drops the branches that they rule out, before it translates what those call.
    """

    _name = "distrf_fix_fields"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        code, fixed = state.func_ir, {}
        for name, given in zip(code.arg_names, state.args, strict=True):
            if isinstance(given, _Record):
                fixed[name] = getattr(given.instance_class, "FIXED", {})
        for block in code.blocks.values():
            for statement in block.find_insts(ir.Assign):
                read = statement.value
                is_field = isinstance(read, ir.Expr) and read.op == "getattr"
                if is_field and read.attr in fixed.get(read.value.name, ()):
                    statement.value = ir.Const(fixed[read.value.name][read.attr], read.loc)
        code._definitions = ir_utils.build_definitions(code.blocks)
        return True


class Compiler(compiler.CompilerBase):
    """Numba holds one lock while it compiles, so that no two threads are in here at once."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        collects = gc.isenabled()
        gc.disable()  # its passes over all that the program has loaded take a tenth of the time
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        if self.state.library is None:
            self.state.library = _Whole(self.state.func_id.func_qualname)
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [own for own in passes.passes if own[0] not in _IDLE_PASSES]
        passes.add_pass_after(_FixFields, untyped_passes.IRProcessing)
        passes.finalize()
        return [passes]


def declare_helper(function: Callable[..., Any], apart: bool) -> None:
    """Let compiled code call a plain function, with arguments by position.

    It is inlined, unless it is kept `apart`.
    """

    @functools.cache
    def translate(arguments: tuple[Any, ...]) -> Any:
        flags, options = compiler.Flags(), {"forceinline": not apart, "no_cpython_wrapper": True}
        cpu_target.options.parse_as_flags(flags, OPTIONS | options | {"nopython": True})
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        part = _Part(function.__name__, apart)
        return Compiler(*contexts, part, arguments, None, flags, {}).compile_extra(function)

    class Template(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: tuple[Any, ...], _named: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))  # or each constant had its own copy
            return typing.signature(translate(arguments).signature.return_type, *arguments)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        translated = translate(signature.args)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, arguments)

    templates.infer_global(function, types.Function(Template))


class _Record(types.NamedTuple):
    """A named tuple that is one argument. Numba's own is one for each field of each array."""


@register_model(_Record)
class _RecordModel(models.TupleModel):
    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, _builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, _builder: Any, value: Any) -> Any:
        return value


def record(kind: type, fields: Any) -> Any:
    """Return the Numba type of a named tuple that Python passes to kernels."""
    typeof_impl.register(kind)(
        lambda value, own: _Record([typeof_impl(field, own) for field in value], kind)
    )
    return _Record(list(fields), kind)
