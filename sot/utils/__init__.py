"""Settings, exceptions, the reasons for graph breaks, and the info collector, under the names that Paddle uses."""

import importlib
from typing import TYPE_CHECKING, Any

from sot.utils import settings
from sot.utils.errors import *  # noqa: F403
from sot.utils.reasons import *  # noqa: F403
from sot.utils.settings import *  # noqa: F403
from sot.utils.unwatched import no_eval_frame as no_eval_frame

if TYPE_CHECKING:
    from sot.utils.info_collector import *  # noqa: F403

disable_guard = settings.ENV_DISABLE.guard
min_graph_size_guard = settings.ENV_MIN_GRAPH_SIZE.guard
strict_mode_guard = settings.ENV_STRICT_MODE.guard
with_control_flow_guard = settings.ENV_WITH_CONTROL_FLOW.guard
allow_dynamic_shape_guard = settings.ENV_ALLOW_DYNAMIC_SHAPE.guard
specialized_dim_numbers_guard = settings.ENV_SPECIALIZED_DIM_NUMBERS.guard
enable_0_size_fallback_guard = settings.ENV_ENABLE_0_SIZE_FALLBACK.guard
faster_guard_guard = settings.ENV_ENABLE_FASTER_GUARD.guard
guard_tree_guard = settings.ENV_ENABLE_GUARD_TREE.guard
log_level_guard = settings.ENV_LOG_LEVEL.guard
collect_info_guard = settings.ENV_COLLECT_INFO.guard
export_guard = settings.ENV_EXPORT.guard
sot_step_profiler_guard = settings.ENV_ENABLE_STEP_PROFILER.guard
EnvironmentVariableGuard = settings.Setting.guard
ENV_ENABLE_SOT_STEP_PROFILER = settings.ENV_ENABLE_STEP_PROFILER


def __getattr__(name: str) -> Any:
    """`ENV_SOT_X` is `ENV_X`, and every setting has an `x_guard`. The collector is loaded on first use."""
    if name.endswith("_guard"):
        variable = f"SOT_{name.removesuffix('_guard').upper()}"
        if variable in settings.SETTINGS:
            return settings.SETTINGS[variable].guard
    elif name.startswith("ENV_") and name.removeprefix("ENV_") in settings.SETTINGS:
        return settings.SETTINGS[name.removeprefix("ENV_")]
    elif "Info" in name or name == "restore_from_string":
        return getattr(importlib.import_module("sot.utils.info_collector"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
