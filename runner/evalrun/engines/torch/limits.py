"""How much the fast path takes on at once."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import torch

# A CPU is at full speed while a chunk's activations fit its cache; a GPU needs more to be kept busy.
CHUNK = {"cpu": 256, "cuda": 2048}
ROWS = {"cpu": 64, "cuda": 256}
_CGROUP_FILES = [
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
]


@dataclass(frozen=True)
class BatchLimits:
    chunk: int
    """Prompt tokens in one pass."""
    rows: int
    """Replies being generated."""
    slots: int
    """Tokens whose keys and values those replies hold."""

    def halved(self) -> "BatchLimits":
        return BatchLimits(*(max(1, limit // 2) for limit in (self.chunk, self.rows, self.slots)))


def fitting(device: str, free_bytes: int, slot_bytes: int, vocabulary_size: int) -> BatchLimits:
    """Half of the free memory holds keys and values, a quarter holds logits, and the rest is slack."""
    logit_rows = max(1, free_bytes // 4 // (vocabulary_size * 8))
    slots = max(1, free_bytes // 2 // slot_bytes)
    return BatchLimits(min(CHUNK[device], logit_rows), min(ROWS[device], logit_rows), slots)


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    return free_host_memory()


def free_host_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """A pod that passes its cgroup's limit is killed, with no error to recover from."""
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with contextlib.suppress(OSError, ValueError):  # not Linux
        free = _figure(Path("/proc/meminfo"), "MemAvailable:") * 1024
    for limit, statistics, used in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError):  # another cgroup version, or the limit is "max"
            free = min(free, int((cgroup / limit).read_text()) - _figure(cgroup / statistics, used))
    return free


def _figure(file: Path, name: str) -> int:
    (figure,) = re.findall(rf"^{name}\s+(\d+)", file.read_text(), re.MULTILINE)
    return int(figure)
