"""Keeps vLLM's queue full, and turns its outputs into outcomes."""

import dataclasses
import math
import os
from collections import deque
from collections.abc import Sequence
from itertools import count
from typing import Any

from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig
from evalrun.engines.encoding import Encoder
from evalrun.engines.intake import Intake
from evalrun.engines.jobs import Finished, Reply
from evalrun.engines.vllm import arguments, scoring
from evalrun.engines.vllm.scoring import Query
from evalrun.errors import RunFailed
from evalrun.requests import Failure, Request

# vLLM reads these as it is imported. Its log would otherwise mix with the summary on stdout.
_ENVIRONMENT = {
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
}


class VllmEngine:
    def __init__(self, config: EngineConfig) -> None:
        assert config.window is not None
        os.environ.update(_ENVIRONMENT | os.environ)
        import vllm

        self._vllm = vllm
        architecture = checkpoint.read_architecture(config)
        vocabulary = checkpoint.read_vocabulary(config, architecture)
        length = arguments.model_length(config.window, architecture)
        known = [field.name for field in dataclasses.fields(vllm.EngineArgs)]
        chosen = arguments.engine_arguments(config, length, known)
        with checkpoint.loading(config, "weights and engineArgs"):
            self._core = vllm.LLMEngine.from_engine_args(vllm.EngineArgs(**chosen))
        self._adapter = self._load_adapter(config) if config.adapter else None
        self.computed_tokens = 0
        self._intake = Intake(Encoder(vocabulary, config.window, length - 1))
        self._depth = 2 * self._core.vllm_config.scheduler_config.max_num_seqs
        self._waiting: deque[Query | Reply] = deque()
        self._running: dict[str, Query | Reply] = {}
        self._ids = map(str, count())

    def room(self) -> int:
        return self._intake.room()

    def submit(self, requests: Sequence[tuple[str, Request]]) -> None:
        self._intake.submit(requests)

    def step(self) -> Finished:
        finished = self._top_up()
        for output in self._outputs():
            match self._running.get(output.request_id):
                case Query() as query:
                    finished += self._scored(query, output)
                case Reply() as reply:
                    finished += self._generated(reply, output)
        return finished

    def close(self) -> None:
        self._intake.close()
        self._core.engine_core.shutdown()

    def _load_adapter(self, config: EngineConfig) -> Any:
        from vllm.lora.request import LoRARequest

        with checkpoint.loading(config, "adapter"):
            adapter = LoRARequest("adapter", 1, config.adapter)
            self._core.add_lora(adapter)
        return adapter

    def _top_up(self) -> Finished:
        refused: Finished = []
        while len(self._running) < self._depth and (self._waiting or self._intake):
            if self._waiting:
                self._send(self._waiting.popleft())
            else:
                jobs = self._intake.take()
                self._waiting += [*scoring.queries(jobs.spans), *jobs.replies]
                refused += jobs.refused
        return refused

    def _send(self, job: Query | Reply) -> None:
        id_ = next(self._ids)
        settings = self._query_settings(job) if isinstance(job, Query) else self._reply_settings(job)
        parameters = self._vllm.SamplingParams(detokenize=False, ignore_eos=True, **settings)
        self._core.add_request(
            id_, self._vllm.inputs.tokens_input(job.prompt), parameters, lora_request=self._adapter
        )
        self._running[id_] = job

    def _query_settings(self, query: Query) -> dict[str, Any]:
        settings = {
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": len(query.candidates),
            "logprob_token_ids": query.candidates,
            "prompt_logprobs": 0 if query.scores_prompt else None,
            "skip_reading_prefix_cache": not query.reads_cache,
            "output_kind": self._vllm.sampling_params.RequestOutputKind.FINAL_ONLY,
        }
        if query.scores_prompt and self._vllm.__version_tuple__[:2] >= (0, 34):
            settings["prompt_logprob_start"] = query.first - 1
        return settings

    def _reply_settings(self, reply: Reply) -> dict[str, Any]:
        """Tokens come back as they are made, since vLLM's own stop texts would also apply to thinking."""
        return {
            "max_tokens": reply.budget,
            "temperature": reply.request.temperature,
            "top_p": reply.request.top_p,
            "seed": reply.request.stream_seed() if reply.request.temperature else None,
            "stop_token_ids": [id_ for id_ in reply.end_ids if id_ < reply.vocabulary.size],
            "logprobs": 0,  # the only sign of NaN
            "output_kind": self._vllm.sampling_params.RequestOutputKind.DELTA,
        }

    def _outputs(self) -> Any:
        try:
            return self._core.step() if self._running else []
        except Exception as error:
            reason = "OutOfMemory" if checkpoint.is_out_of_memory(error) else "EngineFailed"
            raise RunFailed(
                f"vLLM stopped: {error}. If its log shows that memory ran out, lower gpu_memory_utilization "
                "or max_num_batched_tokens in model.engineArgs.",
                reason,
            ) from error

    def _scored(self, query: Query, output: Any) -> Finished:
        del self._running[output.request_id]
        self._count_prompt(output, query)
        finished, again = scoring.read(query, output, self._core.vllm_config.cache_config.block_size)
        self._waiting.extendleft(again)
        return finished

    def _generated(self, reply: Reply, output: Any) -> Finished:
        (piece,) = output.outputs
        if not reply.tokens:
            self._count_prompt(output, reply)
        for token, logprobs in zip(piece.token_ids, piece.logprobs or [], strict=True):
            self.computed_tokens += bool(reply.tokens)
            if outcome := reply.add(token if math.isfinite(logprobs[token].logprob) else None):
                break
        else:
            if not output.finished:
                return []
            outcome = Failure("engine_error", f"vLLM ended the reply early: {piece.finish_reason}.")
        del self._running[output.request_id]
        if not output.finished:
            self._core.abort_request([output.request_id])
        return [(reply.key, outcome)]

    def _count_prompt(self, output: Any, job: Query | Reply) -> None:
        self.computed_tokens += len(job.prompt) - (output.num_cached_tokens or 0)
