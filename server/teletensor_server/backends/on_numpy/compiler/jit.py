"""Makes functions of LLVM IR, with llvmlite. That takes a tenth of a second to load."""

import contextlib
import ctypes
import importlib
import importlib.util
import os
import pathlib
from typing import Any

from teletensor_server.backends.on_numpy.compiler.codegen import FUNCTION
from teletensor_server.backends.on_numpy.compiler.source import Function

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_int64] * 2)


class Jit:
    """Raises if llvmlite is missing, or the system lets no memory be made executable."""

    def __init__(self) -> None:
        _open_without_gil()
        self._llvm = llvm = importlib.import_module("llvmlite.binding")
        llvm.check_jit_execution()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._target = llvm.Target.from_triple(llvm.get_process_triple())
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        self._machine = self._target.create_target_machine(cpu, features, opt=2, jit=True)

    def compile(self, text: str) -> Function:
        """An engine and a context give nothing back until they go, so each function has its own."""
        llvm = self._llvm
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = self._target.triple
            module.data_layout = str(self._machine.target_data)
            module.verify()
            code = self._machine.emit_object(module)
        loader = self._target.create_target_machine(jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), loader)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        function: Any = _PROTOTYPE(engine.get_function_address(FUNCTION))
        function.engine = engine
        return function  # type: ignore[no-any-return]


def _open_without_gil() -> None:
    """llvmlite opens LLVM with the GIL held, which would stop every op for 30 ms or more."""
    package = importlib.util.find_spec("llvmlite")
    if package and package.origin and os.name == "posix":
        with contextlib.suppress(AttributeError, OSError):
            for path in pathlib.Path(package.origin).parent.glob("binding/libllvmlite.*"):
                ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW)
