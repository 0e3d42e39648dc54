"""All of Ray."""

import os
import sys

from prostaray.errors import InputError

# Ray reads these when it is imported. A value that the user set stands.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "disabled://")


def require_ray(*_: object, **__: object) -> None:
    """Refuses Windows, where Ray is not installed."""
    if sys.platform == "win32":
        raise InputError(
            "Training and clusters do not run on Windows itself. Use WSL: run `wsl --install`, and install prostaray "
            "there. Your files are then under /mnt/c, and the model that you train opens here."
        )


def in_ray_job() -> bool:
    """Whether this process was started by `ray job submit`."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
