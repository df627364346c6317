"""A function from messages to a text, as the model."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from evalrun.core import code_identity
from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.engines.base import Engine, EngineConfig
from evalrun.engines.function.engine import FunctionEngine
from evalrun.models.pinning import PinnedModel
from evalrun.plan.execution import Execution

_DEFAULT_CONCURRENCY, _MOST_CONCURRENCY = 8, 4096


class FunctionModel:
    """For one call: without a version, nothing but this object knows its key."""

    def __init__(self, function: Callable[..., Any], version: object, concurrency: int | None) -> None:
        self._concurrency = _DEFAULT_CONCURRENCY if concurrency is None else concurrency
        if not isinstance(self._concurrency, int) or not 1 <= self._concurrency <= _MOST_CONCURRENCY:
            raise InvalidInput(f"concurrency must be a whole number from 1 to {_MOST_CONCURRENCY}.")
        if version is not None and (not isinstance(version, str | int) or version == ""):
            raise InvalidInput(f'version must be a text, such as "v2", not {version!r:.60}.')
        self._function, self.name = function, name_of(function)
        self._version, self._identity = version, [uuid.uuid4().hex]
        self.settings = {} if version is None else {"displayName": f"{self.name}@{version}"[:253]}

    def pin(self, execution: Execution) -> PinnedModel:
        return PinnedModel(
            key=digest({"engine": "function", "function": self._identity}),
            engine="function",
            dtype="auto",
            window=None,
            weights=None,
            tokenizer=None,
            template=None,
            sends_messages=True,
        )

    def start(self, config: EngineConfig) -> Engine:
        return FunctionEngine(self._function, self._concurrency, config)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Two functions may both be at "v1". The version stands for what their code does not show."""
        if self._version is None:
            yield
            return
        with code_identity.running(self._function, code_identity.package_of(self._function)) as code:
            self._identity = [str(self._version), code]
            yield


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
