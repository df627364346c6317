"""Routes jobs to the fast or the plain path, one pass to a step, and recovers from running out of memory."""

import gc
import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers

from evalrun.core.errors import RunFailed
from evalrun.core.requests import Request
from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig
from evalrun.engines.chat_encoding import ChatEncoder
from evalrun.engines.jobs import NOT_FINITE, Finished, GenerationJob, Span, TokenScore
from evalrun.engines.tokenizer_queue import TokenizerQueue
from evalrun.engines.torch import decode_batch, exactness, loading, matmul, packed, plain, swapping, vision
from evalrun.engines.torch.attention import Branch
from evalrun.engines.torch.decoding import Decoder
from evalrun.engines.torch.limits import BatchLimits, fitting, free_memory
from evalrun.engines.torch.network import Network
from evalrun.engines.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class TorchEngine:
    def __init__(self, config: EngineConfig, limits: BatchLimits | None = None) -> None:
        architecture = checkpoint.read_architecture(config)
        vocabulary = checkpoint.read_vocabulary(config, architecture)
        self._begin(loading.load_model(config, architecture), vocabulary, config, limits)

    def _begin(
        self, model: Any, vocabulary: Vocabulary, config: EngineConfig, limits: BatchLimits | None = None
    ) -> None:
        assert config.window is not None
        self.version = f"torch {torch.__version__}, transformers {transformers.__version__}"
        self.network, self._vocabulary = Network(model), vocabulary
        with checkpoint.loading(config, "weights"), torch.inference_mode():
            slot_bytes = self._try_out()
        device = self.network.device
        self.limits = limits or fitting(device.type, free_memory(device), slot_bytes, vocabulary.size)
        self._queue = TokenizerQueue(ChatEncoder(vocabulary, config.window, config.window, config=config))
        self._spans: dict[Span, None] = {}
        self._replies: dict[str, GenerationJob] = {}
        self._task: Iterator[Finished]
        self._restart()

    @property
    def computed_tokens(self) -> int:
        return self.network.computed_tokens

    def room(self) -> int:
        return self._queue.room()

    def submit(self, requests: Sequence[tuple[str, Request]]) -> None:
        self._queue.submit(requests)

    def step(self) -> Finished:
        try:
            with torch.inference_mode():
                while (finished := next(self._task, None)) is None:
                    self._task = self._next_task()
        except (RuntimeError, MemoryError) as error:
            if not checkpoint.is_out_of_memory(error):
                raise
            self._halve(error)
            return []
        for key, _ in finished:
            self._replies.pop(key, None)
        return finished

    def swap(self, config: EngineConfig, has_other_weights: bool) -> bool:
        """The tokenizer stays. An adapter may have been merged, so its base is read again too."""
        self.network.computed_tokens = 0
        if not swapping.overwrite(self.network.model, config):
            del self.network, self._decoder, self._branch, self._task
            gc.collect()
            self.network = Network(loading.load_model(config, checkpoint.read_architecture(config)))
            with torch.inference_mode():
                self._try_out()
        self._restart()
        return True

    def close(self) -> None:
        self._queue.close()

    def _next_task(self) -> Iterator[Finished]:
        if self._spans:
            return self._score()
        if self._plain_replies:
            reply = self._plain_replies.popleft()
            return (vision.generate if reply.images else plain.generate)(self.network, reply)
        if self._queue and len(self._decoder.waiting) < self.limits.rows:
            return iter([self._accept()])
        return self._generate() if self._decoder else iter([[]])

    def _accept(self) -> Finished:
        jobs = self._queue.take()
        self._spans.update(dict.fromkeys(jobs.spans))
        for reply in jobs.replies:
            self._replies[reply.key] = reply
            self._route(reply)
        return jobs.refused

    def _route(self, reply: GenerationJob) -> None:
        is_fast = reply.longest <= self.exact_length and not reply.images
        (self._decoder.waiting if is_fast else self._plain_replies).append(reply)

    def _score(self) -> Iterator[Finished]:
        """In a pass, one token's NaN spreads to all. What it touched is left for the plain path to judge."""
        for sums in vision.score(self.network, [span for span in self._spans if span.images]):
            yield self._settle(sums)
        fast = [span for span in self._spans if len(span.tokens) - 1 <= self.exact_length]
        for sums in packed.score(self.network, self._branch, fast, self.limits.chunk):
            yield self._settle([(span, score) for span, score in sums if math.isfinite(score.logprob)])
        if self._spans:
            self._branch.tokens = []
        for sums in plain.score(self.network, list(self._spans), self.limits.chunk):
            yield self._settle(sums)

    def _settle(self, sums: list[tuple[Span, TokenScore]]) -> Finished:
        for span, _ in sums:
            del self._spans[span]
        return [finished for span, score in sums for finished in span.total.add(score)]

    def _generate(self) -> Iterator[Finished]:
        """As with spans, only the plain path may blame a NaN on a request."""
        suspects: list[GenerationJob] = []
        for finished in self._decoder.work():
            suspects += [self._replies[key] for key, outcome in finished if outcome is NOT_FINITE]
            yield [(key, outcome) for key, outcome in finished if outcome is not NOT_FINITE]
        for reply in suspects:
            self._branch.tokens = []
            reply.restart()
            self._plain_replies.append(reply)

    def _halve(self, error: Exception) -> None:
        if self.limits.chunk == self.limits.rows == 1:
            raise RunFailed(
                "Out of memory even with one request at a time. Give the model more memory, or lower "
                "model.maxModelLen or generation.maxTokens.",
                "OutOfMemory",
            ) from error
        self.limits = self.limits.halved()
        log.info("Out of memory; going on with %d tokens a pass.", self.limits.chunk)
        self._restart()

    def _restart(self) -> None:
        """Drop every tensor, and queue whatever is unfinished anew."""
        self._task = iter([])
        self._branch = Branch()
        self._decoder = Decoder(self.network, self._branch, self.limits)
        self._plain_replies: deque[GenerationJob] = deque()
        for reply in self._replies.values():
            reply.restart()
            self._route(reply)

    def _speed_up(self) -> None:
        matmul.pack(self.network.model)

    def _try_out(self) -> int:
        """Choose the paths and the matrix product. Returns the bytes of one token's keys and values."""
        self._speed_up()
        branch = Branch()
        self.exact_length = exactness.exact_length(self.network, branch, self._vocabulary)
        self.network.computed_tokens = 0
        return max(1, decode_batch.slot_bytes(branch.planes))
