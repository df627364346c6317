"""Keeps vLLM's queue full, and turns its outputs into outcomes."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from evalrun.core.errors import RunFailed
from evalrun.core.requests import Failure, GenerationRequest, Request
from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig
from evalrun.engines.chat_encoding import ChatEncoder
from evalrun.engines.jobs import Finished, GenerationJob
from evalrun.engines.tokenizer_queue import TokenizerQueue
from evalrun.engines.vllm import arguments, checks, environment, scoring
from evalrun.engines.vllm.scoring import Query

if TYPE_CHECKING:
    from evalrun.engines.vllm.core import Core


class VllmEngine:
    """With LongRoPE, transformers encodes positions by each text's length, and vLLM by its window.

    So such a model is started for short texts, and again for long ones when only those are left.
    """

    def __init__(self, config: EngineConfig) -> None:
        assert config.window is not None
        environment.apply(config.nodes.address if config.nodes else None)
        from evalrun.engines.vllm import core

        self._library, self._config = core, config
        self._first_config = config
        self._architecture = checkpoint.read_architecture(config)
        vocabulary = checkpoint.read_vocabulary(config, self._architecture)
        self._switch = arguments.long_rope_switch(self._architecture)
        whole = arguments.model_length(config.window, self._architecture)
        self._length = min(whole, config.longest + 1) if config.longest else whole
        self._serves_long = False
        # A judge's or an agent's longest request is unknown, and the whole window may not fit.
        self._takes_what_fits = not (config.longest or config.model.max_model_len) and whole == config.window
        self._core = self._start()
        dtype = str(self._core.settings.model_config.dtype).removeprefix("torch.")
        # The version is stored with each response, so a run that reuses them names this too.
        self.version = f"vllm {core.VERSION}" + (f" in {dtype}" if dtype != config.dtype else "")
        if self._switch is None:
            self._length = min(self._length, self._core.settings.model_config.max_model_len)
        self.computed_tokens = 0
        self._queue = TokenizerQueue(ChatEncoder(vocabulary, config.window, whole - 1, config=config))
        self._waiting: deque[Query | GenerationJob] = deque()
        self._deferred: deque[Query | GenerationJob] = deque()
        """Those on the other side of the RoPE switch."""
        self._running: dict[str, Query | GenerationJob] = {}
        self._uncounted: dict[str, int] = {}
        self._ids = map(str, count())

    def room(self) -> int:
        return self._queue.room()

    def submit(self, requests: Sequence[tuple[str, Request]]) -> None:
        if not all(isinstance(request, GenerationRequest) for _, request in requests):
            checks.check_for_scoring(self._config.model)
        self._queue.submit(requests)

    def step(self) -> Finished:
        if self._deferred and not (self._running or self._waiting or self._queue):
            self._change_sides()
        finished = self._top_up()
        for output in self._core.step() if self._running else []:
            if prompt_length := self._uncounted.pop(output.request_id, 0):
                self.computed_tokens += prompt_length - (output.num_cached_tokens or 0)
            match self._running.get(output.request_id):
                case Query() as query:
                    finished += self._scored(query, output)
                case GenerationJob() as reply:
                    finished += self._generated(reply, output, is_first=bool(prompt_length))
        return finished

    def swap(self, config: EngineConfig, has_other_weights: bool) -> bool:
        """It was given room for the first model's longest requests, and these must be no longer."""
        first = self._first_config
        pairs = (config.longest, first.longest), (config.longest_scored, first.longest_scored)
        if any(room is not None and (needed is None or needed > room) for needed, room in pairs):
            return False
        self._config, self.computed_tokens = config, 0
        return self._core.swap(config, has_other_weights)

    def close(self) -> None:
        self._queue.close()
        self._core.close()

    def _start(self) -> "Core":
        config, architecture = self._config, self._architecture
        if self._switch is None and self._takes_what_fits:
            return self._library.Core(config, architecture, arguments.WHAT_FITS, {})
        if self._switch is None or self._serves_long:
            return self._library.Core(config, architecture, self._length, {})
        length = min(self._length, self._switch + 1)
        return self._library.Core(config, architecture, length, arguments.short_rope(architecture))

    def _change_sides(self) -> None:
        self._core.close()
        self._serves_long = not self._serves_long
        self._core = self._start()
        self._waiting, self._deferred = self._deferred, deque()

    def _top_up(self) -> Finished:
        refused: Finished = []
        depth = 2 * self._core.settings.scheduler_config.max_num_seqs
        while len(self._running) < depth and (self._waiting or self._queue):
            if self._waiting:
                refused += self._send(self._waiting.popleft())
            else:
                jobs = self._queue.take()
                self._waiting += [*scoring.queries(jobs.spans), *jobs.replies]
                refused += jobs.refused
        return refused

    def _send(self, job: Query | GenerationJob) -> Finished:
        prompt = job.prompt if isinstance(job, Query) else job.context
        # A query that asks again for one position belongs to the whole text of its span.
        length = len(job.partials[0].span.tokens) - 1 if isinstance(job, Query) else len(prompt)
        if self._switch is not None and (length > self._switch) != self._serves_long:
            self._deferred.append(job)
            return []
        needed = length + 1 if isinstance(job, Query) else job.longest
        if needed > self._length:
            return self._refuse(job, needed)
        id_ = next(self._ids)
        settings = self._query_settings(job) if isinstance(job, Query) else self._reply_settings(job)
        images = job.partials[0].span.images if isinstance(job, Query) else job.images
        self._core.add(id_, prompt, images, streams=isinstance(job, GenerationJob), **settings)
        self._running[id_], self._uncounted[id_] = job, len(prompt)
        return []

    def _refuse(self, job: Query | GenerationJob, needed: int) -> Finished:
        message = (
            f"The request needs {needed} tokens, and vLLM has room for {self._length}. Give the model more "
            "memory, or lower model.maxModelLen or the limits in generation."
        )
        if isinstance(job, Query):
            raise RunFailed(message, "OutOfMemory")
        return [(job.key, Failure("kv_cache_too_small", message))]

    def _query_settings(self, query: Query) -> dict[str, Any]:
        settings = {
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": len(query.candidates),
            "logprob_token_ids": query.candidates,
            "prompt_logprobs": 1 if query.scores_prompt else None,  # the likeliest token tells a tie
            "skip_reading_prefix_cache": not query.reads_cache,
        }
        if query.scores_prompt and self._library.KNOWS_SCORING_START:
            settings["prompt_logprob_start"] = query.first - 1
        return settings

    def _reply_settings(self, reply: GenerationJob) -> dict[str, Any]:
        """Tokens come back as they are made, since vLLM's own stop texts would also apply to thinking."""
        end = (
            reply.longest
            if self._switch is None or self._serves_long
            else min(reply.longest, self._switch + 1)
        )
        seed = reply.request.stream_seed() + len(reply.tokens)
        return {
            "max_tokens": end - len(reply.prompt) - len(reply.tokens),
            "temperature": reply.request.temperature,
            "top_p": reply.request.top_p,
            **reply.request.optional_sampling,
            "seed": seed if reply.request.temperature else None,
            "stop_token_ids": [id_ for id_ in reply.end_ids if id_ < reply.vocabulary.size],
            "logprobs": 0,  # the only sign of NaN
        }

    def _scored(self, query: Query, output: Any) -> Finished:
        del self._running[output.request_id]
        finished, again = scoring.read(query, output, self._core.settings.cache_config.block_size)
        self._waiting.extendleft(again)
        return finished

    def _generated(self, reply: GenerationJob, output: Any, is_first: bool) -> Finished:
        (piece,) = output.outputs
        outcome = None
        for at, (token, logprobs) in enumerate(zip(piece.token_ids, piece.logprobs or [], strict=True)):
            self.computed_tokens += at > 0 or not is_first
            if outcome := reply.add(token if math.isfinite(logprobs[token].logprob) else None):
                break
        if not outcome and not output.finished:
            return []
        del self._running[output.request_id]
        if not output.finished:
            self._core.abort(output.request_id)
        if not outcome and self._has_outgrown_short_rope(reply):
            self._deferred.append(reply)
            return []
        early = Failure("engine_error", f"vLLM ended the reply early: {piece.finish_reason}.")
        return [(reply.key, outcome or early)]

    def _has_outgrown_short_rope(self, reply: GenerationJob) -> bool:
        is_long = self._switch is not None and len(reply.prompt) + len(reply.tokens) > self._switch
        return is_long and not self._serves_long
