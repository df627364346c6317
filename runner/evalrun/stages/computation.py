"""Streaming requests through an engine into the store: the part that infer and judge share."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from types import TracebackType
from typing import Self

from evalrun.agent import code_runner
from evalrun.agent.engine import AgentEngine, episodes_at_once
from evalrun.agent.prompter import table_file
from evalrun.cache.responses import tokens_of
from evalrun.cache.writer import ChunkWriter
from evalrun.core import warnings, watchdog
from evalrun.core.errors import EvalrunError, RunFailed, Unavailable
from evalrun.core.requests import Failure, Outcome, Request
from evalrun.engines.base import Engine, EngineConfig, stream
from evalrun.plan import images, spending
from evalrun.plan.execution import Execution, Reporter, Role
from evalrun.plan.format import Plan, cache_of, file_uri
from evalrun.stages import starting
from evalrun.stages.conversations import answering_turns
from evalrun.stages.engine_host import EngineHost
from evalrun.stages.scoring import ledger
from evalrun.stages.usage import Usage
from evalrun.storage import uris
from evalrun_api.summary import TokenUse

_STEPS_TO_START = 6


class Computation:
    """The model loads when it is first needed. Leaving the `with` block stores all that finished."""

    def __init__(
        self,
        execution: Execution,
        plan: Plan,
        role: Role,
        spent: TokenUse,
        shards: int = 1,
        report: Reporter | None = None,
        host: EngineHost | None = None,
    ) -> None:
        self._execution, self._plan, self._role, self._shards = execution, plan, role, shards
        self._writer = ChunkWriter(cache_of(execution, plan.pinned(role)), plan.id)
        self._exits = ExitStack()
        self.failures: dict[str, tuple[str, str]] = {}
        endpoint = execution.model(role).endpoint
        self._budget = endpoint.token_budget / shards if endpoint and endpoint.token_budget else None
        self._spent = spent.prompt + spent.output
        self._host = host or EngineHost()
        self._may_stream = host is None  # a host that swaps weights reads them from a folder
        self._usage = Usage(report, execution.all_gpus(role), self._host.unbilled_since)
        self._busy_seconds = 0.0

    def __enter__(self) -> Self:
        self._warnings = self._exits.enter_context(warnings.collected())
        self._writer.__enter__()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._exits:
            self._writer.__exit__(kind, error, trace)

    def outcomes(self, requests: Iterable[tuple[str, Request]]) -> Iterator[tuple[str, Outcome]]:
        unsent = iter(requests)
        if self._has_budget():
            steps = stream(self._engine, self._while_in_budget(unsent))
            while (finished := self._next_finished(steps)) is not None:
                self._writer.engine_version = self._engine.version
                for key, outcome in finished:
                    self._keep(key, outcome)
                yield from finished
        if left := sum(1 for _ in unsent):
            raise RunFailed(
                f"The {self._role}'s endpoint.tokenBudget is spent, with {left} requests left. The "
                "responses so far are stored: raise the budget and the run goes on from there.",
                "TokenBudgetSpent",
            )

    def _has_budget(self) -> bool:
        return self._budget is None or self._spent < self._budget

    def _while_in_budget(self, unsent: Iterator[tuple[str, Request]]) -> Iterator[tuple[str, Request]]:
        while self._has_budget() and (request := next(unsent, None)):
            yield request

    def _next_finished(self, steps: Iterator[list[tuple[str, Outcome]]]) -> list[tuple[str, Outcome]] | None:
        started_at, endpoint = time.monotonic(), self._execution.model(self._role).endpoint
        finished: list[tuple[str, Outcome]] | None = []
        # A request to an endpoint has a time limit of its own.
        limit = math.inf if endpoint else self._execution.spec.stall_seconds
        with watchdog.on(
            f"replies from {uris.shown(endpoint.url)}" if endpoint else f"the {self._role}'s replies"
        ):
            while finished == []:
                with watchdog.on(None, limit):
                    finished = next(steps, None)
        self._busy_seconds += time.monotonic() - started_at
        return finished

    def _keep(self, key: str, outcome: Outcome) -> None:
        if isinstance(outcome, Failure):
            self.failures[key] = outcome.code, outcome.message
        else:
            self._spent += sum(tokens_of(outcome))
            self._usage.add_tokens(*tokens_of(outcome))
            self._writer.add(key, outcome)

    @cached_property
    def _engine(self) -> Engine:
        self._exits.enter_context(self._usage)
        try:
            engine = self._start()
        except Unavailable:  # a write might only wait for the storage again
            raise
        except BaseException:
            with suppress(EvalrunError):  # the first error is the one to report
                self._write_attempt(None)
            raise
        self._usage.begin("computing")
        self._exits.callback(engine.close)
        self._exits.callback(self._write_attempt, engine)
        return engine

    def _start(self) -> Engine:
        pinned, tools = self._plan.pinned(self._role), self._code_runner()
        self._usage.begin("weights")
        with watchdog.on(f"the {self._role}'s files to download"):
            config = self._host.files(pinned, self._config)
        config = spending.attached(config, self._execution, self._plan, self._role, self._shards)
        self._usage.begin("starting")
        limit = math.inf if config.model.endpoint else _STEPS_TO_START * self._execution.spec.stall_seconds
        with watchdog.on(f"the {self._role} to load", limit):
            engine = self._host.engine(
                config, lambda: starting.engine(self._execution, self._plan, self._role, config)
            )
        if tools:
            engine = AgentEngine(engine, pinned, tools, episodes_at_once(self._execution.model(self._role)))
        return answering_turns(engine, self._execution, self._plan, self._role)

    def _code_runner(self) -> code_runner.CodeRunner | None:
        """Opened first, so that its libraries load while the model does."""
        confinements = code_runner.devices(self._execution.spec)
        if self._role != "model" or not confinements:
            return None
        return self._exits.enter_context(closing(code_runner.CodeRunner(confinements, self._table)))

    def _table(self, content_hash: str) -> bytes:
        return self._execution.storage.read(file_uri(self._execution, self._plan, table_file(content_hash)))

    def _config(self) -> EngineConfig:
        execution, role = self._execution, self._role
        config = starting.config(execution, self._plan, role, self._may_stream)
        if role == "judge":  # its prompts hold replies, which prepare did not have
            return replace(config, longest_scored=0)
        config = replace(
            config, most_images=self._plan.most_images, read_image=images.reader(execution, self._plan)
        )
        return replace(config, longest=self._plan.longest_request, longest_scored=self._plan.longest_scored)

    def _write_attempt(self, engine: Engine | None) -> None:
        seconds, self._host.unbilled_since = self._usage.seconds(), time.monotonic()
        attempt = ledger.Attempt(
            failures=self.failures,
            computed_tokens=engine.computed_tokens if engine else 0,
            download_seconds=seconds["weights"],
            load_seconds=seconds["weights"] + seconds["starting"],
            busy_seconds=self._busy_seconds,
            total_seconds=sum(seconds.values()),
            gpus=self._execution.all_gpus(self._role),
            warnings=self._warnings,
        )
        ledger.write_attempt(self._execution, self._plan, self._role, attempt)
