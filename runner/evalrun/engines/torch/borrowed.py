"""The torch engine on a model that its caller goes on using, as in a training. No weight is copied."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from evalrun.engines.base import EngineConfig
from evalrun.engines.torch import matmul, model_code
from evalrun.engines.torch.engine import TorchEngine
from evalrun.engines.vocabulary import Vocabulary


class BorrowedEngine(TorchEngine):
    """Closing it gives the model back as it was."""

    def __init__(self, model: Any, vocabulary: Vocabulary, config: EngineConfig) -> None:
        with ExitStack() as exits:
            exits.enter_context(_evaluating(model))
            self._begin(model, vocabulary, config)
            self._exits = exits.pop_all()

    def close(self) -> None:
        with self._exits:
            super().close()
            self._restart()
            torch.cuda.empty_cache()

    def _speed_up(self) -> None:
        """Packed weights would be copies."""
        model = self.network.model
        if model_code.has_stock_products() and matmul.fastest(model, matmul.unpacked_onednn):
            for layer in model.modules():
                if matmul.is_linear(layer) and "forward" not in vars(layer):
                    layer.forward = partial(_product, layer)


def _product(layer: Any, inputs: Tensor) -> Any:
    if not inputs.numel() or not inputs.dtype == layer.weight.dtype == torch.float32:
        return type(layer).forward(layer, inputs)
    return matmul.unpacked_onednn(matmul.weight_of(layer), layer.bias)(inputs)


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modules = list(model.modules())
    # A pass may replace a buffer, as dynamic RoPE does, by a tensor that a training could not use.
    tables: list[Any] = [each for m in modules for each in (vars(m), m._buffers, m._forward_hooks)]
    tables += map(vars, _configs(model.config))
    saved = [(table, dict(table)) for table in tables]
    uses_cudnn = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    try:
        torch.backends.cuda.enable_cudnn_sdp(False)  # see loading.py
        for module in modules:
            module.training = False  # some layers' eval() changes their weights
            module._compiled_call_impl = None  # or each new shape would be compiled
            if original := model_code.without_mixed_precision(module):
                module.forward = original
        with torch.autocast(model.device.type, enabled=False), _whole_float32():
            yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(uses_cudnn)
        for table, before in saved:
            for name in table.keys() - before.keys():
                del table[name]
            table.update(before)


@contextmanager
def _whole_float32() -> Iterator[None]:
    """A training may round float32 products, as TF32 does. torch has two switches for that."""
    backends = [getattr(torch.backends, name).matmul for name in ("cuda", "mkldnn")]
    precisions, level = [each.fp32_precision for each in backends], "highest"
    with suppress(RuntimeError):  # only the newer switch was used
        level = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(level)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = "none"  # it then follows torch's general setting, if it did before
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision


def _configs(config: Any) -> Iterator[Any]:
    yield config
    for part in vars(config).values():
        if isinstance(part, PreTrainedConfig):
            yield from _configs(part)


@contextmanager
def keeping_random_state(model: Any) -> Iterator[None]:
    """The engine has generators of its own, but a harness's task or a metric may use the global ones."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
