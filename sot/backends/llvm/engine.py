"""Compiles a graph to machine code with llvmlite, and loads it."""

from __future__ import annotations

import itertools
from functools import cache, cached_property, lru_cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from sot import native
from sot.backends.llvm import disk_cache
from sot.backends.llvm.describing import describe_loops
from sot.backends.llvm.driver import Driver
from sot.backends.llvm.frame import Frame
from sot.backends.llvm.vectorising import vectorise_loops
from sot.backends.notes import Notes
from sot.backends.plans import frequent_exit_handlers
from sot.ir.graph import Graph, Loop
from sot.report import COUNTS
from sot.utils.settings import ENV_VERIFY

_library_numbers = itertools.count()

_LIBRARIES_FOR_A_LINKER = 64
_SPEED_LEVEL = 2
# Nests arrive vectorised, so only a graph with loops of its own repays LLVM's whole pipeline.
_LIGHT_PASSES = ("sroa", "instruction_combine", "simplify_cfg")
_UNWANTED = ("loop_vectorization", "slp_vectorization", "loop_unrolling", "loop_interleaving")


class _Host:
    """One target machine serves the process."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.vector_bytes = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
        self.triple = llvm.get_process_triple()
        self.options = {
            "cpu": llvm.get_host_cpu_name(),
            "features": features.flatten(),
            "opt": _SPEED_LEVEL,
            "reloc": "pic",
            "codemodel": "small",
        }

    @cached_property
    def _machine(self) -> Any:
        return llvm.Target.from_triple(self.triple).create_target_machine(**self.options)

    def machine_code(self, text: str, passes: tuple[str, ...] | None) -> bytes:
        """An object file, from the disk if it is there. `passes` is None for LLVM's whole pipeline."""
        versions = llvmlite.__version__, llvm.llvm_version_info
        name = disk_cache.name_for(text, passes, _UNWANTED, self.triple, self.options, versions)
        code = disk_cache.load(name)
        if code:
            COUNTS.disk_cache_hits += 1
        else:
            code = self._compile(text, passes)
            disk_cache.store(name, code)
        return code

    def _compile(self, text: str, passes: tuple[str, ...] | None) -> bytes:
        options = llvm.create_pipeline_tuning_options(speed_level=_SPEED_LEVEL)
        for name in _UNWANTED:
            setattr(options, name, False)
        builder = llvm.create_pass_builder(self._machine, options)
        manager = llvm.create_new_module_pass_manager() if passes else builder.getModulePassManager()
        for name in passes or ():
            getattr(manager, f"add_{name}_pass")()
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = self.triple, str(self._machine.target_data)
            if ENV_VERIFY.get():
                module.verify()
            manager.run(module, builder)
            # llvmlite's own `close` finds the empty `_dispose` of another base, and leaks up to 50 kB.
            llvm.NewPassManager._dispose(manager)
            manager.detach()
            return bytes(self._machine.emit_object(module))


_host = cache(_Host)


@lru_cache(1)
def _linker(generation: int) -> Any:
    """A linker keeps 10 kB of each library that has been freed, until it is freed itself."""
    return llvm.create_lljit_compiler(use_jit_link=True)


def lower(graph: Graph, notes: Notes | None = None) -> Driver:
    vectorised: list[Loop] = []
    driver = Driver(Frame(vectorise_loops(graph, vectorised), _host().vector_bytes))
    driver.emit()
    if notes:
        notes.plans, notes.llvm_ir = driver.plans, driver.frame.module.text()
        notes.loops = describe_loops(driver.frame.emitted_loops, vectorised)
    return driver


def compile_graph(graph: Graph, notes: Notes | None = None) -> native.Program:
    host, driver = _host(), lower(graph, notes)
    frame = driver.frame
    machine_code = host.machine_code(frame.module.text(), None if frame.fuel else _LIGHT_PASSES)
    library = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process().export_symbol("entry")
    for name, address in (native.SYMBOLS | frame.module.imports).items():
        library.import_symbol(name, address)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_FOR_A_LINKER)
    loaded = library.link(linker, f"graph{number}")
    loaded.linker = linker  # It must outlive the library, and attributes are released last.
    program = native.Program(loaded["entry"], loaded, tuple(frame.tables), 0, len(frame.judge.cases), frame.judge)
    program.on_frequent_exit = frequent_exit_handlers(driver.plans)
    return program
