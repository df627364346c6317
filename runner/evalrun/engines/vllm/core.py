"""One running vLLM: starting it, stepping it, and saying why it died."""

import copy
import dataclasses
from typing import Any

import vllm
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext

from evalrun.core.errors import RunFailed
from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig
from evalrun.engines.torch.limits import free_host_memory
from evalrun.engines.vision import ImagePrompt
from evalrun.engines.vllm import arguments, crashes, follower
from evalrun.engines.vocabulary import Tokens

VERSION: str = vllm.__version__
KNOWS_SCORING_START = vllm.__version_tuple__[:2] >= (0, 34)
# Without a context vLLM takes its smallest batches.
_CONTEXT = UsageContext.LLM_CLASS
_SMALLEST_GPU_BYTES = 5 * 2**30
_EXTENSION = "evalrun.engines.vllm.worker.WeightSwap"


class Core:
    def __init__(
        self, config: EngineConfig, architecture: Any, length: int, overrides: dict[str, Any]
    ) -> None:
        known = [field.name for field in dataclasses.fields(vllm.EngineArgs)]
        chosen = arguments.engine_arguments(config, length, known)
        if overrides:
            chosen["hf_overrides"] = overrides | chosen.get("hf_overrides", {})
        chosen.setdefault("worker_extension_cls", _EXTENSION)
        self._chosen, self._nodes = chosen, config.nodes
        self._log = crashes.WorkerLog()
        with checkpoint.loading(config, "weights and engineArgs"):
            chosen |= _step_limits(config, architecture, vllm.EngineArgs(**chosen))
            try:
                self._engine = self._start(chosen)
            except RunFailed as failure:
                if "max_num_seqs" in chosen or not (most := crashes.most_sequences(failure.message)):
                    raise
                self._engine = self._start(chosen | {"max_num_seqs": most})
        if not config.gpus and chosen.get("pipeline_parallel_size", 1) > 1:
            # The buffers between stages are made in a warm-up, which the CPU build skips in eager mode.
            self._engine.collective_rpc("execute_dummy_batch")
        self._adapter: Any = None
        if config.adapter:
            self._add_adapter(config, 1)
        self.settings = self._engine.vllm_config

    def swap(self, config: EngineConfig, has_other_weights: bool) -> bool:
        """Other weights, or another adapter of the same base, in place."""
        if config.adapter:
            if has_other_weights or not self._has_room_for_adapter(config):
                return False
            self._engine.remove_lora(self._adapter.lora_int_id)
            self._add_adapter(config, self._adapter.lora_int_id + 1)
        elif has_other_weights and not self._reload(config.weights):
            return False
        # Its keys are tokens alone, so it would serve what the earlier weights computed.
        return bool(self._engine.reset_prefix_cache())

    def add(
        self, id_: str, prompt: Tokens, images: ImagePrompt | None, streams: bool, **settings: Any
    ) -> None:
        kinds = vllm.sampling_params.RequestOutputKind
        kind = kinds.DELTA if streams else kinds.FINAL_ONLY
        parameters = vllm.SamplingParams(detokenize=False, ignore_eos=True, output_kind=kind, **settings)
        given = self._with_images(prompt, images) if images else vllm.inputs.tokens_input(prompt)
        self._engine.add_request(id_, given, parameters, lora_request=self._adapter)

    def _with_images(self, prompt: Tokens, images: ImagePrompt) -> Any:
        pictures = {"image": images.pictures()}
        raw = {"prompt_token_ids": images.with_placeholders(prompt), "multi_modal_data": pictures}
        return self._engine.renderer.render_cmpl([raw])[0]

    def step(self) -> Any:
        try:
            return self._engine.step()
        except Exception as error:
            raise self._failure("stopped", error) from error

    def abort(self, id_: str) -> None:
        self._engine.abort_request([id_])

    def close(self) -> None:
        if self._nodes:
            self._nodes.start(None)
        self._engine.engine_core.shutdown()

    def _add_adapter(self, config: EngineConfig, number: int) -> None:
        self._adapter = LoRARequest(f"adapter-{number}", number, config.adapter)
        with checkpoint.loading(config, "adapter"):
            self._engine.add_lora(self._adapter)

    def _has_room_for_adapter(self, config: EngineConfig) -> bool:
        """vLLM would pass over a module that it was not started with."""
        modules, started_with = checkpoint.read_adapted_modules(config), self._chosen["lora_target_modules"]
        is_covered = bool(modules and set(modules) <= set(started_with or ()))
        return is_covered and checkpoint.read_adapter_rank(config) <= self._chosen["max_lora_rank"]

    def _reload(self, folder: str) -> bool:
        """Quantised weights are repacked as they load, and a draft model may hold parts of the old ones."""
        is_plain = not (self.settings.model_config.quantization or self.settings.speculative_config)
        if not is_plain or self._chosen["worker_extension_cls"] != _EXTENSION:
            return False
        return all(self._engine.collective_rpc("evalrun_swap_weights", args=(folder,)))

    def _start(self, chosen: dict[str, Any]) -> Any:
        chosen = follower.announced(self._nodes, chosen) if self._nodes else chosen
        try:
            with self._log.listening():
                return vllm.LLMEngine.from_engine_args(vllm.EngineArgs(**chosen), usage_context=_CONTEXT)
        except RuntimeError as error:  # other types are its checks of the arguments
            raise self._failure("did not start", error) from error

    def _failure(self, moment: str, error: Exception) -> RunFailed:
        words = crashes.cause(error, self._log.lines())
        return crashes.failure(moment, words, checkpoint.is_out_of_memory(RuntimeError(words)))


def _step_limits(config: EngineConfig, architecture: Any, settings: Any) -> dict[str, int]:
    if settings.max_num_batched_tokens or settings.enable_chunked_prefill is False:
        return {}
    default = settings.get_batch_defaults(max(1, config.gpus))[0][_CONTEXT]
    spare = (1 - settings.gpu_memory_utilization) * _gpu_bytes() if config.gpus else free_host_memory() / 2
    size = architecture.get_text_config().vocab_size
    bound = arguments.step_tokens(config, default, size, spare, lambda: _has_v2_runner(settings))
    # vLLM refuses a step with fewer tokens than sequences, and lowers only its own default to fit.
    return {"max_num_batched_tokens": max(bound, settings.max_num_seqs or 0)} if bound else {}


def _has_v2_runner(settings: Any) -> bool:
    """On a copy, since vLLM fills its defaults into the arguments that it reads."""
    whole = copy.deepcopy(settings).create_engine_config(_CONTEXT)
    return bool(getattr(whole, "use_v2_model_runner", True))  # from 0.34 there is no other


def _gpu_bytes() -> int:
    try:
        return int(current_platform.get_device_total_memory())
    except Exception:  # NVML refuses the question on a MIG slice
        return _SMALLEST_GPU_BYTES
