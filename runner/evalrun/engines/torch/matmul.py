"""Float32 matrix products on a CPU, with weights that are packed once and not for each product.

Which library does that fastest depends on the CPU and on the layers' shapes, so they are timed.
"""

import math
import time
import timeit
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from evalrun.engines.torch.limits import CHUNK, ROWS

Product = Callable[[Tensor], Tensor]
Library = Callable[[Tensor, Tensor | None], Product]
"""From a layer's weight, [outputs, inputs], and its bias."""
Shapes = tuple[tuple[tuple[int, int], int], ...]
"""(outputs, inputs), and how many layers have them."""

# Time grows evenly with the outputs, so a slice of a wide layer stands for all of it.
_MOST_TIMED_OUTPUTS = 512
# Below this width, a call takes longer than its product.
_NARROWEST_TIMED = 256
_CLEAR_GAIN = 1.15
# Families that only ever call their linear layers. Others read the weights, which packing takes away.
FAMILIES = {
    "gemma",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "llama",
    "mistral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
}


def default(weight: Tensor, bias: Tensor | None) -> Product:
    return partial(nn.functional.linear, weight=weight, bias=bias)


def mkl(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), CHUNK["cpu"])
    # MKL takes any number of rows. torch reads only the weight's shape, if told that it was packed for these.
    shape, product = weight.new_full((), math.nan).expand_as(weight), torch.ops.mkl._mkl_linear.default
    return lambda inputs: product(inputs, packed, shape, bias, inputs.shape[:-1].numel())


def onednn(weight: Tensor, bias: Tensor | None) -> Product:
    return unpacked_onednn(torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), CHUNK["cpu"]), bias)


def unpacked_onednn(weight: Tensor, bias: Tensor | None) -> Product:
    """Nearly as fast, with no copy of the weight."""
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class PackedLinear(nn.Module):
    def __init__(self, library: Library, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.library = library
        self._product = library(weight, bias)
        self._outputs = len(weight)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], self._outputs)
        return self._product(inputs)


def pack(model: Any) -> None:
    if model.config.model_type in FAMILIES and (library := fastest(model, mkl, onednn)):
        # By name, so that each old weight is freed before the next is packed.
        for name in [name for name, layer in model.named_modules() if is_linear(layer)]:
            layer = model.get_submodule(name)
            model.set_submodule(name, PackedLinear(library, weight_of(layer), layer.bias))


def is_linear(layer: nn.Module) -> bool:
    return type(layer) in (nn.Linear, Conv1D)


def weight_of(layer: Any) -> Any:
    return layer.weight.T if type(layer) is Conv1D else layer.weight


def fastest(model: Any, *libraries: Library) -> Library | None:
    """None for torch's default. Each rounds in its own way, so only a clear gain overrules their order."""
    if model.dtype != torch.float32 or model.device.type != "cpu":
        return None
    counts = Counter(tuple(weight_of(layer).shape) for layer in model.modules() if is_linear(layer))
    repeated = tuple((shape, count) for shape, count in counts.items() if count > 1)  # all but the head
    if not repeated:  # no library would be tried, so one that the build lacks could be chosen
        return None
    seconds = {library: _seconds(library, repeated) for library in (*libraries, default)}
    is_tiny = all(min(shape) < _NARROWEST_TIMED for shape, _ in repeated)
    limit = math.inf if is_tiny else _CLEAR_GAIN * min(seconds.values())
    return next((library for library in libraries if seconds[library] < limit), None)


@cache
def _seconds(library: Library, shapes: Shapes) -> float:
    """Of one pass that scores and one that decodes. In one thread's CPU time, to leave out other work."""
    total, threads = 0.0, torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for (outputs, inputs), count in shapes:
            weight = torch.ones(min(outputs, _MOST_TIMED_OUTPUTS), inputs)
            product = library(weight, None)
            for rows in (CHUNK["cpu"], ROWS["cpu"]):
                timer = timeit.Timer(partial(product, torch.ones(rows, inputs)), timer=time.thread_time)
                total += min(timer.repeat(3, 1)) * count * outputs / len(weight)
    except (AttributeError, RuntimeError):  # the operators are private, and not in every build
        return math.inf
    finally:
        torch.set_num_threads(threads)
    return total
