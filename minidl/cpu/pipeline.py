"""Numba's compiler, with less work for LLVM.

Numba optimises each function three times, and removes reference counts in between. Our kernels have none, so they go
through the last of the three alone. The names that begin with an underscore are Numba's own.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class OptimisedOnce(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class Pipeline(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = OptimisedOnce(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()  # or its machine code could not be saved
        return super().define_pipelines()
