"""Sizes a plan's model or judge, and refuses one that cannot fit its GPUs."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalrun.core.errors import EvalrunError
from evalrun.core.warnings import warn
from evalrun.models import sources
from evalrun.models.pinning import PinnedModel
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan
from evalrun.plan.sizing import fit, kv_cache, parallel, weights
from evalrun.plan.sizing.fit import Fields, Load, Placement
from evalrun.plan.sizing.kv_cache import KvCache
from evalrun.storage import uris
from evalrun_api.model import Generation
from evalrun_api.reports import ModelSize


@dataclass(frozen=True)
class Sizer:
    """For a model that has weights, and so is not behind an endpoint."""

    execution: Execution
    plan: Plan
    role: Role

    def size(self) -> ModelSize:
        is_fetched = bool(uris.scheme(self._source.uri))
        window = self._longest or self._pinned.window
        assert window
        return ModelSize(
            download_bytes=self._stored_bytes() if is_fetched else 0,
            weight_bytes=self._loaded_bytes(self._tensors),
            window=window,
            kv_cache_bytes=self._cache(window).bytes,
        )

    def check_fit(self, is_local: bool) -> None:
        count, engine = self.execution.gpus(self.role), self._pinned.engine_description
        if not count:
            return
        gpu, fields = self._gpu_and_fields(is_local)
        if not is_local:
            parallel.check_gpus(count * self._nodes, self._arguments, fields.model, fields.gpu_count)
        each = self.copies(gpu).gpus if self._is_free_to_spread else count
        placement = fit.on_vllm(each, self._arguments, self._nodes) if engine.spans_gpus else Placement(1)
        if not placement:
            return
        # Where the requests are not known yet, only their replies are sure to need room.
        generation = getattr(self.execution.model(self.role), "generation", None) or Generation()
        window = self._longest or min(generation.max_tokens, self._pinned.window or 0)
        fit.check(self._load(window), placement, gpu, fields)

    def copies(self, gpu: fit.Gpu | None = None) -> parallel.Copies:
        """How many engines share a pod's GPUs. Without `gpu`, this is that pod, and it looks at its own."""
        count = self.execution.gpus(self.role)
        if self._nodes > 1:
            return parallel.Copies(1, count)
        if not self._pinned.engine_description.spans_gpus:
            return parallel.Copies(max(1, count), min(1, count))
        if count < 2 or not self._is_free_to_spread:
            return parallel.stated_copies(count, self._arguments)
        gpu = gpu or self._gpu_and_fields(is_local=bool(shutil.which("nvidia-smi")))[0]
        load = self._load(self._longest or self._pinned.window or 0)
        each = fit.fewest_gpus(load, count, gpu if gpu.known_from else fit.SMALLEST)
        return parallel.Copies(count // each, each)

    def _load(self, window: int) -> Load:
        return Load(
            weights=self._loaded_bytes(self._tensors),
            least_weights=self._loaded_bytes(weights.always_loaded(self._tensors, self._config)),
            window=window,
            cache=self._cache(window),
            heads=kv_cache.attention_heads(self._config),
        )

    @property
    def _is_free_to_spread(self) -> bool:
        return not any("parallel" in name for name in self._arguments)

    @property
    def _nodes(self) -> int:
        return self.execution.spec.nodes if self.role == "model" else 1

    def _gpu_and_fields(self, is_local: bool) -> tuple[fit.Gpu, Fields]:
        spec, model = self.execution.spec, f"spec.{self.role}"
        name, resources = (
            ("judge", spec.judge_resources) if self.role == "judge" else ("infer", spec.infer_resources)
        )
        field, stage = f"spec.stages.{name}", getattr(spec.stages, name)
        count = f"{field}.resources" if stage.resources else "spec.resources"
        tensor = f"{model}.engineArgs.tensor_parallel_size"
        if is_local:
            count = tensor
        elif "tensor_parallel_size" in self._arguments:
            count += f" and {tensor}"
        elif not any(each.endswith("/gpu") for each in resources.limits):
            count += " to a larger slice or to whole GPUs, since a model cannot span slices or shares"
        if not self._pinned.engine_description.spans_gpus:
            count = f"{model}.engine to vllm, since {self._pinned.engine} uses one GPU, and {count}"
        if is_local:
            return fit.gpu_on_this_machine(), Fields(model, count, None)
        nodes = "spec.nodes" if self.role == "model" else None
        return fit.gpu_in_manifest(resources, stage, field), Fields(model, count, f"{field}.gpuMemory", nodes)

    @property
    def _pinned(self) -> PinnedModel:
        return self.plan.pinned(self.role)

    @property
    def _source(self) -> sources.ModelFiles:
        assert self._pinned.weights
        return self._pinned.weights

    @property
    def _longest(self) -> int | None:
        return self.plan.longest_request if self.role == "model" else None

    @property
    def _arguments(self) -> dict[str, Any]:
        given = self.execution.model(self.role).engine_args
        return {name.replace("-", "_"): value for name, value in given.items()}

    @property
    def _value_bytes(self) -> int:
        return 4 if self._pinned.dtype == "float32" else 2

    def _settings(self, name: str) -> dict[str, Any]:
        return sources.read_settings(self.execution.model_storage(self.role), self._source, name)

    @cached_property
    def _config(self) -> kv_cache.Config:
        return kv_cache.text_config(self._settings("config.json"))

    @cached_property
    def _tensors(self) -> list[weights.Tensor]:
        try:
            return weights.read(self.execution.model_storage(self.role), self._source)
        except (EvalrunError, ValueError) as error:  # the engine has the last word on these files
            warn(f"The size of the {self.role}'s weights is not known: {error}")
            return []

    def _stored_bytes(self) -> int:
        if self._tensors:
            return sum(tensor.stored_bytes for tensor in self._tensors)
        return int(self._settings("pytorch_model.bin.index.json").get("metadata", {}).get("total_size", 0))

    def _loaded_bytes(self, tensors: list[weights.Tensor]) -> int:
        method = self.execution.model(self.role).quantization
        is_quantized_already = "quantization_config" in self._config
        return weights.loaded_bytes(tensors, self._value_bytes, None if is_quantized_already else method)

    def _cache(self, tokens: int) -> KvCache:
        """vLLM sets it aside as it starts. The torch engine takes what its replies turn out to need."""
        if not self._pinned.engine_description.reserves_kv_cache:
            return KvCache(0, 1)
        kind = str(self._arguments.get("kv_cache_dtype", "auto"))
        if kind in ("auto", "float16", "bfloat16"):
            # A quantised checkpoint may bring scales for an 8-bit cache, which vLLM then uses.
            has_scales = any(tensor.name.endswith(("k_scale", "kv_scale")) for tensor in self._tensors)
            value_bytes = 1.0 if has_scales else self._value_bytes
        else:
            value_bytes = 1.0 if "8" in kind else 0.25
        return kv_cache.of(self._config, tokens, value_bytes)
