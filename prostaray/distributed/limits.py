"""The cores and memory that this process may use, where Slurm or a container gives it less than the machine."""

from pathlib import Path

import psutil

from prostaray.distributed import usable_cores

MEMBERSHIP, HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_cores() -> int:
    """By the affinity mask, and by any control group's quota."""
    quotas = [_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _groups("cpu")]
    return max(1, min([usable_cores(), *(own[0] // own[1] for own in quotas if len(own) == 2)]))


def allowed_memory_bytes() -> int:
    """The machine's, or the lowest limit of any control group."""
    limits = [own for group in _groups("memory") for own in _numbers(group, "memory.max", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *limits])


def _groups(controller: str) -> list[Path]:
    """This process's groups and those above them. Version 1 has a tree for each controller."""
    lines = (line.split(":", 2) for line in (MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ()))
    own = [
        HIERARCHY / (controllers and controller) / path.lstrip("/")
        for _, controllers, path in lines
        if not controllers or controller in controllers.split(",")
    ]
    return [group for last in own for group in (last, *last.parents) if group.is_relative_to(HIERARCHY)]


def _numbers(group: Path, *names: str) -> list[int]:
    """No limit is written as `max` or -1."""
    words = [word for name in names if (group / name).exists() for word in (group / name).read_text().split()]
    return [int(word) for word in words if word.isdecimal()]
