"""The variables that vLLM reads as it is imported."""

import os
from contextlib import suppress
from pathlib import Path

from evalrun.core import cpus

# Its log would otherwise mix with the summary on stdout.
ENVIRONMENT = {
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
}
# With CUDA vLLM would fork. A child that is forked after torch has used its threads hangs when it does too.
_FORCED = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
_FEW_CORES = 4


def apply(address: str | None) -> None:
    """`address` is how other nodes reach this one. Variables that the user has set stay, but for _FORCED."""
    host = {"VLLM_HOST_IP": address} if address else {}
    os.environ.update(ENVIRONMENT | caches() | cores() | host | os.environ | _FORCED)


def cores() -> dict[str, str]:
    """The CPU build keeps a core for its scheduler, which is mostly idle. Of a few, that is too much."""
    return {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"} if cpus.available() <= _FEW_CORES else {}


def caches() -> dict[str, str]:
    """What vLLM compiles is kept beside the weights. A machine that has such a cache goes on with its own."""
    own = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "vllm"
    if os.environ.get("HF_HOME") and not own.exists():
        folder = Path(os.environ["HF_HOME"]).expanduser() / "evalrun" / "vllm"
        with suppress(OSError):  # a read-only volume
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return {"VLLM_CACHE_ROOT": str(folder), "TRITON_CACHE_DIR": str(folder / "triton")}
    return {}
