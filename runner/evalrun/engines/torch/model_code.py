"""The code that a model runs, and whether all of it is its libraries' own.

A caller may have hooked a layer, or replaced a method or a function. Such code can read any state, so no hash
stands for it, and no shortcut may pass over it.
"""

import marshal
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial, partialmethod
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from torch import nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.pytorch_utils import Conv1D

_LIBRARIES = {"evalrun", "huggingface_hub", "kernels", "peft", "safetensors", "torch", "transformers"}
_STOCK = {*_LIBRARIES, *sys.stdlib_module_names, "typing_extensions"} - {"unittest"}  # but for a mock


def of(model: Any) -> bytes | None:
    """Equal for equal code. None if any of it is foreign."""
    hooks = [nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks]
    hooks += [each for m in model.modules() for each in (m._forward_hooks, m._forward_pre_hooks)]
    return None if any(hooks) else _described(_members(model))


def is_stock(model: Any) -> bool:
    return of(model) is not None


def has_foreign_attention(model: Any) -> bool:
    """In the function that the fast path replaces by its own."""
    return _described(_attention(model)) is None


def has_stock_products() -> bool:
    return _described([nn.Linear.forward, Conv1D.forward, nn.functional.linear]) is not None


def without_mixed_precision(module: nn.Module) -> Any:
    """The forward that accelerate has wrapped, unless another has since taken the wrapper's place."""
    forward = vars(module).get("forward")
    is_wrapped = _package(getattr(forward, "__func__", forward)) == "accelerate"
    return vars(module).get("_original_forward") if is_wrapped else None


def _members(model: Any) -> Iterator[Any]:
    """Of each layer, of its classes, and of the files that define it."""
    for module in model.modules():
        own = vars(module) | {"_compiled_call_impl": None}
        yield from (own | {"forward": without_mixed_precision(module) or own.get("forward")}).values()
    kinds = dict.fromkeys(map(type, model.modules()))
    for base in dict.fromkeys(base for kind in kinds for base in kind.__mro__):
        yield base
        yield from vars(base).values()
    files = [kind.__module__ for kind in kinds if _package(kind) != "evalrun"]
    for name in dict.fromkeys([*files, nn.functional.__name__]):
        yield from (each for each in _globals(name).values() if not isinstance(each, type))
    yield from _attention(model)


def _attention(model: Any) -> list[Any]:
    eager = _globals(type(model).__module__).get("eager_attention_forward")
    if model.config._attn_implementation == "eager":
        return [eager] if _package(type(model)) in _STOCK else []  # a model's own code brings its own
    chosen = ALL_ATTENTION_FUNCTIONS.get(model.config._attn_implementation)
    return [chosen, nn.functional.scaled_dot_product_attention]


def _globals(module: str) -> dict[str, Any]:
    return dict(getattr(sys.modules.get(module), "__dict__", {}))


def _described(members: Iterable[Any]) -> bytes | None:
    seen: dict[int, Any] = {}
    parts = []
    for each in (found for member in members for found in _callables(member, seen)):
        if _package(each) not in _STOCK:
            return None
        # Later versions of marshal also write how often an object is referred to.
        code = marshal.dumps(each.__code__, 2) if isinstance(each, FunctionType) else b""
        parts.append(ascii(getattr(each, "__qualname__", type(each))).encode() + code)
    return b"".join(parts)


def _callables(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """It, and all that it wraps."""
    inner: list[Any] = []
    if isinstance(value, MethodType | staticmethod | classmethod):
        inner = [value.__func__]
    elif isinstance(value, property):
        inner = [value.fget]
    elif isinstance(value, partial | partialmethod):
        inner = [value.func, *value.args, *value.keywords.values()]
    elif callable(value):
        yield value
        if isinstance(value, FunctionType) and id(value) not in seen:
            seen[id(value)] = value
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    inner.append(cell.cell_contents)
    for each in inner:
        yield from _callables(each, seen)


def _package(value: Any) -> str:
    """A wrapper copies `__module__` from what it wraps, but keeps its own globals."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    elif isinstance(value, BuiltinFunctionType):
        module = value.__module__ or "builtins"
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    return str(module).partition(".")[0]
