"""Whether a model fits its GPUs. It is refused only when the least that it takes is more than they have."""

import re
import subprocess
from dataclasses import dataclass, replace
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.core.warnings import warn
from evalrun.plan.sizing.kv_cache import KvCache
from evalrun_api.workload import Resources, Stage

_MIB, GIB = 2**20, 2**30

_MEMORY_LABELS = ("nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory")
_PRODUCT_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-gpu-partition-size",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
# In GiB, for names that state no size. Where a product has several, the largest.
_PRODUCTS = {
    "t4": 16, "l4": 24, "a10": 24, "a10g": 24, "a30": 24, "v100": 32, "a40": 48, "a6000": 48, "l40": 48,
    "l40s": 48, "a100": 80, "h100": 96, "h200": 141, "b200": 192, "b300": 288,
}  # fmt: skip
_USABLE_SHARE = 0.92  # vLLM's default
# For activations and CUDA's own use. It counts toward the advice, and never toward a refusal.
_WORKING_BYTES = 2 * GIB
_MOST_ON_A_NODE = 8
_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Gpu:
    """How much memory one GPU of a stage has, as far as the manifest or this machine tells."""

    bytes: int
    known_from: str | None
    """None for an assumption."""


LARGEST = Gpu(max(_PRODUCTS.values()) * GIB, None)
_COMMON = Gpu(80 * GIB, None)
SMALLEST = Gpu(min(_PRODUCTS.values()) * GIB, None)


def gpu_in_manifest(resources: Resources, stage: Stage, field: str) -> Gpu:
    """`field` is where `stage` stands in the spec."""
    if stated := stage.gpu_memory:
        return Gpu(int(stated[:-2]) * (GIB if stated.endswith("Gi") else _MIB), f"{field}.gpuMemory")
    for name, count in resources.limits.items():
        if "/mig-" in name and str(count) != "0" and (size := _size_in(name)):
            return Gpu(size, f"the resource {name}")
    labels = stage.node_selector
    sizes = {name: int(labels[name]) * _MIB for name in _MEMORY_LABELS if labels.get(name, "").isdecimal()}
    sizes |= {name: _size_in(labels[name]) for name in _PRODUCT_LABELS if name in labels}
    known = (Gpu(size, f"the node selector {name}") for name, size in sizes.items() if size)
    return min(known, key=lambda gpu: gpu.bytes, default=LARGEST)


def _size_in(name: str) -> int:
    """The last size in a name such as A100-SXM4-40GB-MIG-1g.5gb is the slice's."""
    if sizes := re.findall(r"(\d+)gb", name.lower()):
        return int(sizes[-1]) * GIB
    return max(_PRODUCTS.get(word, 0) for word in re.split(r"[\W_]", name.lower())) * GIB


def gpu_on_this_machine() -> Gpu:
    """The largest. A GPU that shares the machine's memory states none."""
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.split()
    sizes = [int(line) for line in lines if line.isdecimal()]
    return Gpu(max(sizes) * _MIB, "nvidia-smi") if sizes else LARGEST


@dataclass(frozen=True)
class Load:
    weights: int
    least_weights: int
    """Without what an engine may leave out."""
    window: int
    cache: KvCache
    heads: int


@dataclass(frozen=True)
class Placement:
    """How the engine spreads a model over GPUs."""

    tensor: int
    stages: int = 1
    usable: float = 1.0
    """The share of a GPU's memory that it takes."""

    def bytes_on_each(self, weights: int, cache: KvCache) -> float:
        return (weights / self.tensor + cache.bytes / min(self.tensor, cache.parts)) / self.stages


@dataclass(frozen=True)
class Fields:
    """The places in the spec that a message names."""

    model: str
    gpu_count: str
    gpu_memory: str | None
    nodes: str | None = None


def on_vllm(count: int, arguments: dict[str, Any], nodes: int = 1) -> Placement | None:
    """`count` is for each node. None where engineArgs move weights or cache in ways not worked out here."""
    moving = ("offload", "data_parallel", "context_parallel", "hf_overrides", "num_gpu_blocks_override")
    if any(word in name and value for name, value in arguments.items() for word in moving):
        return None
    if not _is_count(given := arguments.get("tensor_parallel_size", count)):
        return None
    stages = arguments.get("pipeline_parallel_size", count * nodes // given if nodes > 1 else 1)
    if not _is_count(stages):
        return None
    tensor = arguments.get("tensor_parallel_size", max(1, count * nodes // stages))
    usable = arguments.get("gpu_memory_utilization", _USABLE_SHARE)
    if not isinstance(usable, int | float):
        return None
    # vLLM ignores the share when it is given the cache's size.
    return Placement(tensor, stages, 1 if arguments.get("kv_cache_memory_bytes") else usable)


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0


def fewest_gpus(load: Load, count: int, gpu: Gpu) -> int:
    """For one of several copies on `count` GPUs. The weights leave half of the memory to the KV cache."""
    room = _USABLE_SHARE * gpu.bytes
    for tensor in range(1, count):
        is_even = count % tensor == 0 and load.heads % tensor == 0
        fits = Placement(tensor).bytes_on_each(load.weights, load.cache) <= room - _WORKING_BYTES
        if is_even and fits and 0 < load.weights / tensor <= room / 2:
            return tensor
    return count


def check(load: Load, placement: Placement, gpu: Gpu, fields: Fields) -> None:
    count = placement.tensor * placement.stages
    if not _may_fit(load, placement, gpu):
        has = f"{_gpus(count, gpu)} (by {gpu.known_from})" if gpu.known_from else _unknown(count, fields)
        raise InvalidInput(
            f"{fields.model} does not fit: {_takes(load)}, and it has {has}. "
            f"{_advice(load, placement, gpu, fields)}",
            "ModelTooLarge",
        )
    if load.heads % placement.tensor:
        counts = [str(each) for each in range(1, 17) if load.heads % each == 0]
        raise InvalidInput(
            f"{fields.model} has {load.heads} attention heads, which cannot be divided among "
            f"{placement.tensor} GPUs. In {fields.gpu_count} give it one of {', '.join(counts)}.",
            "InvalidSpec",
        )
    if not gpu.known_from and not _may_fit(load, placement, _COMMON):
        needed = _gpus(_needed(load, placement, _COMMON), _COMMON)
        warn(f"{fields.model} needs {needed}, or fewer larger ones, and has {count}: {_takes(load)}.")


def _may_fit(load: Load, placement: Placement, gpu: Gpu) -> bool:
    return placement.bytes_on_each(load.least_weights, load.cache) <= placement.usable * gpu.bytes


def _needed(load: Load, placement: Placement, gpu: Gpu) -> int | None:
    room = min(placement.usable, _USABLE_SHARE) * gpu.bytes - _WORKING_BYTES
    spreads = (_spread(count, load.heads) for count in _COUNTS)
    fitting = (each for each in spreads if each.bytes_on_each(load.weights, load.cache) <= room)
    return next((each.tensor * each.stages for each in fitting), None)


def _spread(count: int, heads: int) -> Placement:
    tensor = max(each for each in _COUNTS if each <= count and heads % each == 0)
    return Placement(tensor, count // tensor)


def _advice(load: Load, placement: Placement, gpu: Gpu, fields: Fields) -> str:
    sizes = [gpu] if gpu.known_from else [gpu, _COMMON]
    needed = [_needed(load, placement, each) for each in sizes]
    advice = f"It needs {', or '.join(map(_gpus, needed, sizes))}: set {fields.gpu_count}."
    if fields.nodes and (needed[0] or _COUNTS[-1]) > _MOST_ON_A_NODE:
        advice += f" For more GPUs than one node has, set {fields.nodes}."
    if needed[0] and (stages := _spread(needed[0], load.heads).stages) > 1:
        advice += f" For its {load.heads} heads, also set engineArgs.pipeline_parallel_size to {stages}."
    if _may_fit(load, replace(placement, usable=max(placement.usable, _USABLE_SHARE)), gpu):
        return f"{advice} Or raise engineArgs.gpu_memory_utilization from {placement.usable}."
    if _may_fit(replace(load, cache=KvCache(0, 1)), placement, gpu):
        return f"{advice} Or shorten the requests: lower the generation's token limits or maxModelLen."
    return f"{advice} Or use a quantised copy of the model."


def _takes(load: Load) -> str:
    cache = f" and the KV cache of a request of {load.window:,} tokens {_gib(load.cache.bytes)}"
    return f"its weights take {_gib(load.weights)}{cache if load.cache.bytes else ''}"


def _unknown(count: int, fields: Fields) -> str:
    fix = f"; state it in {fields.gpu_memory}" if fields.gpu_memory else ""
    assumed = f"the largest, {_gib(LARGEST.bytes)}, was assumed"
    return f"{count} GPU{'s' * (count > 1)} of unknown size ({assumed}{fix})"


def _gpus(count: int | None, gpu: Gpu) -> str:
    return f"{count or f'over {_COUNTS[-1]}'} GPU{'s' * (count != 1)} of {_gib(gpu.bytes)}"


def _gib(size: int) -> str:
    return f"{round(size / GIB, 1 if size >= GIB else 3):g} GiB"
