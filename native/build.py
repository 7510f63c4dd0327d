"""Tells cffi how to build the C half of sot."""

from glob import glob

import numpy as np
from cffi import FFI

DECLARATION = "int sot_fill_module(uintptr_t module);"

builder = FFI()
builder.cdef(DECLARATION)
builder.set_source(
    "sot._native",
    DECLARATION,
    sources=sorted(glob("native/*.c") + glob("guards/*.c")),
    depends=sorted(glob("native/*.h") + glob("guards/*.h")),
    include_dirs=["native", "guards", np.get_include()],
    define_macros=[("_CFFI_NO_LIMITED_API", None)],
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-fno-strict-aliasing"],
    libraries=["m"],
    py_limited_api=False,
)
