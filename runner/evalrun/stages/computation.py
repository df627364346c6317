"""Streaming requests through an engine into the store: the part that infer and judge share."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from types import TracebackType
from typing import Literal, Self

from evalrun.cache.responses import tokens_of
from evalrun.cache.writer import ChunkWriter
from evalrun.conversations.loop import Loop
from evalrun.core import warnings, watchdog
from evalrun.core.errors import EvalrunError, RunFailed, Unavailable
from evalrun.core.requests import ConversationRequest, Failure, Held, Outcome, Request
from evalrun.engines.base import Engine, EngineConfig, stream
from evalrun.plan import spending
from evalrun.plan.execution import Execution, Reporter, Role
from evalrun.plan.format import Plan, cache_of, conversation_store, image_reader
from evalrun.stages import conversations, engine_startup
from evalrun.stages.engine_host import EngineHost
from evalrun.stages.scoring import ledger
from evalrun.storage import uris
from evalrun_api.reports import Spent
from evalrun_api.summary import GpuTime, TokenUse

_STEPS_TO_START = 6
Activity = Literal["weights", "starting", "computing"]

_REPORT_SECONDS = 5.0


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
        self._exits, self._model_exits = ExitStack(), ExitStack()
        self.failures: dict[str, tuple[str, str]] = {}
        endpoint = execution.model(role).endpoint
        self._budget = endpoint.token_budget / shards if endpoint and endpoint.token_budget else None
        self._spent = spent.prompt + spent.output
        self._host = host or EngineHost()
        self._may_stream = host is None  # a host that swaps weights reads them from a folder
        self._usage = Usage(report, execution.all_gpus(role), self._host.unbilled_since)
        self._busy_seconds, self._is_loaded = 0.0, False

    def __enter__(self) -> Self:
        self._warnings = self._exits.enter_context(warnings.collected())
        self._writer.__enter__()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._exits.push(self._writer)
        self._exits.__exit__(kind, error, trace)

    def outcomes(self, requests: Iterable[tuple[str, Request]]) -> Iterator[tuple[str, Outcome]]:
        unsent = iter(requests)
        if self._has_budget():
            engine, first = self._engine, list(islice(unsent, 1))
            # This starts its driver, whose environments get ready while the model loads.
            if not all(isinstance(r, ConversationRequest) and engine.has_turns_for(r) for _, r in first):
                self._load()
            steps = stream(engine, chain(first, self._while_in_budget(unsent)))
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
        endpoint = self._execution.model(self._role).endpoint
        finished: list[tuple[str, Outcome]] | None = []
        # A request to an endpoint has a time limit of its own.
        limit = math.inf if endpoint else self._execution.spec.stall_seconds
        with watchdog.on(
            f"replies from {uris.shown(endpoint.url)}" if endpoint else f"the {self._role}'s replies"
        ):
            while finished == []:
                if self._engine.waits_for_model:
                    self._load()
                started_at = time.monotonic()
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
            (self._conversations if isinstance(outcome, Held) else self._writer).add(key, outcome)

    @cached_property
    def _conversations(self) -> ChunkWriter:
        cache = conversation_store(self._execution, self._plan, self._role)
        return self._exits.enter_context(ChunkWriter(cache, self._plan.id))

    @cached_property
    def _engine(self) -> Loop:
        self._exits.enter_context(self._usage)
        self._exits.push(self._model_exits)
        engine = self._exits.enter_context(conversations.loop(self._execution, self._plan, self._role))
        self._exits.push(lambda _, error, __: self._end_attempt(engine, error))
        self._usage.begin("computing")
        return engine

    def _load(self) -> None:
        if not self._is_loaded:
            model = self._model_exits.enter_context(closing(self._start()))
            self._is_loaded = True
            self._usage.begin("computing")
            self._engine.attach(model)

    def _start(self) -> Engine:
        self._usage.begin("weights")
        with watchdog.on(f"the {self._role}'s files to download"):
            config = self._host.files(self._plan.pinned(self._role), self._config)
        config = spending.attached(config, self._execution, self._plan, self._role, self._shards)
        self._usage.begin("starting")
        limit = math.inf if config.model.endpoint else _STEPS_TO_START * self._execution.spec.stall_seconds
        with watchdog.on(f"the {self._role} to load", limit):
            return self._host.engine(
                config, lambda: engine_startup.engine(self._execution, self._plan, self._role, config)
            )

    def _config(self) -> EngineConfig:
        execution, role = self._execution, self._role
        config = engine_startup.config(execution, self._plan, role, self._may_stream)
        if role == "judge":  # its prompts hold replies, which prepare did not have
            return replace(config, longest_scored=0)
        config = replace(
            config, most_images=self._plan.most_images, read_image=image_reader(execution, self._plan)
        )
        return replace(config, longest=self._plan.longest_request, longest_scored=self._plan.longest_scored)

    def _end_attempt(self, engine: Loop, error: BaseException | None) -> None:
        if self._is_loaded or not error:
            self._write_attempt(engine)
        elif not isinstance(error, Unavailable):  # a write might only wait for the storage again
            with suppress(EvalrunError):  # the first error is the one to report
                self._write_attempt(engine)

    def _write_attempt(self, engine: Loop) -> None:
        seconds, self._host.unbilled_since = self._usage.seconds(), time.monotonic()
        attempt = ledger.Attempt(
            failures=self.failures,
            computed_tokens=engine.computed_tokens,
            turns=engine.turns_before_failing,
            download_seconds=seconds["weights"],
            load_seconds=seconds["weights"] + seconds["starting"],
            busy_seconds=self._busy_seconds,
            total_seconds=sum(seconds.values()),
            gpus=self._execution.all_gpus(self._role),
            warnings=self._warnings,
        )
        ledger.write_attempt(self._execution, self._plan, self._role, attempt)


class Usage:
    """A stage's time by activity, and its tokens. They are reported as they grow, as a pod may be killed."""

    def __init__(self, report: Reporter | None, gpus: int, since: float) -> None:
        self._report, self._gpus = report, gpus
        self._activity: Activity = "starting"
        self._since, self._seconds = since, defaultdict[Activity, float](float)
        self._prompt = self._output = 0
        self._lock, self._has_ended = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._report_regularly, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._has_ended.set()
        self._thread.join()
        self._send()

    def begin(self, activity: Activity) -> None:
        with self._lock:
            self._book()
            self._activity = activity

    def add_tokens(self, prompt: int, output: int) -> None:
        self._prompt += prompt
        self._output += output

    def seconds(self) -> defaultdict[Activity, float]:
        with self._lock:
            self._book()
            return self._seconds.copy()

    def _book(self) -> None:
        now = time.monotonic()
        self._seconds[self._activity] += now - self._since
        self._since = now

    def _report_regularly(self) -> None:
        while not self._has_ended.wait(_REPORT_SECONDS):
            self._send()

    def _send(self) -> None:
        if self._report:
            held = GpuTime(**{name: round(self._gpus * each, 3) for name, each in self.seconds().items()})
            self._report(Spent(gpu_time=held, tokens=TokenUse(prompt=self._prompt, output=self._output)))
