"""Running code that imports trfl, such as a library that you cannot edit, on rlops."""

import importlib
import sys

TRFL_MODULES = (
    "action_value_ops",
    "base_ops",
    "clipping_ops",
    "continuous_retrace_ops",
    "discrete_policy_gradient_ops",
    "dist_value_ops",
    "distribution_ops",
    "dpg_ops",
    "indexing_ops",
    "periodic_ops",
    "pixel_control_ops",
    "policy_gradient_ops",
    "policy_ops",
    "retrace_ops",
    "sequence_ops",
    "target_update_ops",
    "value_ops",
    "vtrace_ops",
)


def install_as_trfl() -> None:
    """Makes `import trfl`, and imports of its modules, give rlops for the rest of this process.

    trfl need not be installed. Calling this again changes nothing.

    Raises:
      RuntimeError: if the real trfl is already imported, since its importers would keep it.
    """
    package = importlib.import_module("rlops")
    if sys.modules.get("trfl") not in (None, package):
        raise RuntimeError(
            "install_as_trfl: trfl is already imported, and whatever imported it would go on "
            "using it. Call install_as_trfl() before the first `import trfl`."
        )
    for module in TRFL_MODULES:
        sys.modules[f"trfl.{module}"] = importlib.import_module(f"rlops.{module}")
    sys.modules["trfl"] = package
