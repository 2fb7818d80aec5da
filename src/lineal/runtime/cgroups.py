"""The limits on memory and processors that Linux control groups, and so containers, set for this process."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_NO_LIMIT = (OSError, ValueError, KeyError)  # There is no such file, or it says "max".


def memory_left() -> float:
    """The bytes that the tightest limit leaves. Cached files do not count as used, since they give way."""
    left = math.inf
    for folder in _folders("memory"):
        for limit, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with suppress(*_NO_LIMIT):
                usage = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
                left = min(left, int(_read(folder / limit)) - int(usage[used]))
    return left


def cpu_quota() -> float:
    """How many processors' worth of time the tightest limit allows."""
    quota = math.inf
    for folder in _folders("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(*_NO_LIMIT):
                allowed, period = (int(word) for name in files for word in _read(folder / name).split())
                if allowed > 0:
                    quota = min(quota, allowed / period)
    return quota


def _folders(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all that enclose it, in versions 1 and 2 of cgroups."""
    try:
        lines = _read(_MEMBERSHIP).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root = _MOUNT / controller if controllers else _MOUNT
        path = Path(group.lstrip("/"))
        for each in (path, *path.parents):
            yield root / each


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape")
