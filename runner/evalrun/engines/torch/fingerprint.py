"""What tells one model in memory from another: every byte of its tensors, its layers' settings and code.

torch's version counters would be quicker, but they miss a change through `.data`.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from evalrun.engines.torch import model_code

_BYTES_AT_ONCE = 2**26
# The mode changes nothing in an evaluation, and the tensors are hashed apart.
_NOT_SETTINGS = vars(nn.Module()).keys()


def of(model: nn.Module) -> str | None:
    """None where more than its state decides what it computes, as with a hook that steers it."""
    if (code := model_code.of(model)) is None:
        return None
    hasher, seen = xxhash.xxh3_128(code), dict[Any, str]()
    for name, module in model.named_modules():
        settings = {key: value for key, value in vars(module).items() if key not in _NOT_SETTINGS}
        hasher.update(ascii([name, type(module), _plain(settings)]).encode())
    for name, tensor in _tensors(model):
        if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided:
            return None
        layout = tensor.dtype, tensor.shape, tensor.stride()
        first = seen.setdefault((tensor.device, tensor.data_ptr(), *layout), name)
        hasher.update(ascii([name, first, layout]).encode())
        if first == name:
            for part in torch.split(tensor.detach().contiguous().view(-1).view(torch.uint8), _BYTES_AT_ONCE):
                hasher.update(part.cpu().numpy().data)
    return hasher.hexdigest()


def _tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    loose = (
        (f"{name}.{key}", value)
        for name, module in model.named_modules()
        for key, value in vars(module).items()
        if isinstance(value, Tensor)
    )
    return chain(model.named_parameters(remove_duplicate=False), model.named_buffers(), loose)


def _plain(value: Any) -> Any:
    """Such as a LoRA layer's scale, and which adapters are on."""
    if isinstance(value, dict):
        return sorted((str(key), ascii(_plain(item))) for key, item in value.items())
    if isinstance(value, list | tuple | set):
        items = [ascii(_plain(item)) for item in value]
        return sorted(items) if isinstance(value, set) else items
    return value if isinstance(value, str | int | float | None) else getattr(value, "__qualname__", None)
