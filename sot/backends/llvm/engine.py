"""Compiles a graph to machine code with llvmlite, and loads it."""

from __future__ import annotations

import itertools
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from sot import native
from sot.backends.llvm.driver import Driver
from sot.backends.llvm.frame import Frame
from sot.backends.plans import frequent_exit_handlers
from sot.ir.graph import Graph
from sot.utils.settings import ENV_VERIFY

_library_numbers = itertools.count()


class _Host:
    """One target machine and one linker serve the process."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.vector_bytes = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
        self.machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=features.flatten(), opt=2, reloc="pic", codemodel="small"
        )
        self.linker = llvm.create_lljit_compiler(use_jit_link=True)

    def optimize(self, module: Any, *, has_loops: bool) -> None:
        """Nests arrive vectorised, so only a graph with loops of its own repays the whole pipeline."""
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = (
            False
        )
        builder = llvm.create_pass_builder(self.machine, options)
        if has_loops:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, builder)


_host = cache(_Host)


def lower(graph: Graph) -> Driver:
    driver = Driver(Frame(graph, _host().vector_bytes))
    driver.emit()
    return driver


def compile_graph(graph: Graph) -> native.Program:
    host, driver = _host(), lower(graph)
    frame = driver.frame
    with llvm.create_context() as context, llvm.parse_assembly(frame.module.text(), context) as module:
        module.triple, module.data_layout = host.machine.triple, str(host.machine.target_data)
        if ENV_VERIFY.get():
            module.verify()
        host.optimize(module, has_loops=frame.fuel is not None)
        machine_code = host.machine.emit_object(module)
    library = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process().export_symbol("entry")
    for name, address in (native.SYMBOLS | frame.module.imports).items():
        library.import_symbol(name, address)
    loaded = library.link(host.linker, f"graph{next(_library_numbers)}")
    program = native.Program(
        loaded["entry"], (loaded, host), tuple(frame.tables), 0, len(frame.judge.cases), frame.judge
    )
    program.on_frequent_exit = frequent_exit_handlers(driver.plans)
    return program
