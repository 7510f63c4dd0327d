"""Settings and exceptions."""

from sot.utils.errors import BreakGraphError, FallbackError, InnerError, PassError, Reason, SotErrorBase
from sot.utils.settings import (
    ENV_ALLOW_DYNAMIC_SHAPE,
    ENV_BUILTIN_PASSES,
    ENV_CACHE_DIR,
    ENV_CACHE_MEGABYTES,
    ENV_DISK_CACHE,
    ENV_MIN_GRAPH_SIZE,
    ENV_NUM_THREADS,
    ENV_PASSES,
    ENV_PRIM_ALL,
    ENV_PRIM_BACKWARD,
    ENV_PRIM_EAGER,
    ENV_PRIM_FORWARD,
    ENV_PRIM_SKIP,
    ENV_SPECIALIZED_DIM_NUMBERS,
    ENV_STRICT_MODE,
    ENV_VERIFY,
    ENV_WITH_CONTROL_FLOW,
)

min_graph_size_guard = ENV_MIN_GRAPH_SIZE.guard
strict_mode_guard = ENV_STRICT_MODE.guard
with_control_flow_guard = ENV_WITH_CONTROL_FLOW.guard
allow_dynamic_shape_guard = ENV_ALLOW_DYNAMIC_SHAPE.guard
specialized_dim_numbers_guard = ENV_SPECIALIZED_DIM_NUMBERS.guard

__all__ = [
    "ENV_ALLOW_DYNAMIC_SHAPE",
    "ENV_BUILTIN_PASSES",
    "ENV_CACHE_DIR",
    "ENV_CACHE_MEGABYTES",
    "ENV_DISK_CACHE",
    "ENV_MIN_GRAPH_SIZE",
    "ENV_NUM_THREADS",
    "ENV_PASSES",
    "ENV_PRIM_ALL",
    "ENV_PRIM_BACKWARD",
    "ENV_PRIM_EAGER",
    "ENV_PRIM_FORWARD",
    "ENV_PRIM_SKIP",
    "ENV_SPECIALIZED_DIM_NUMBERS",
    "ENV_STRICT_MODE",
    "ENV_VERIFY",
    "ENV_WITH_CONTROL_FLOW",
    "BreakGraphError",
    "FallbackError",
    "InnerError",
    "PassError",
    "Reason",
    "SotErrorBase",
    "allow_dynamic_shape_guard",
    "min_graph_size_guard",
    "specialized_dim_numbers_guard",
    "strict_mode_guard",
    "with_control_flow_guard",
]
