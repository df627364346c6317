"""What the rest of the runner may know of an engine, without importing what it runs on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from evalrun.engines.base import EngineConfig
from evalrun_api.model import ENGINE_IMAGES, EngineImages, EngineKind, Model

NOT_GREEDY = "replies are not greedy"
"""Within one of a response's `changes`, where an endpoint refused the temperature."""

# These change vLLM's speed, and its results by no more than float rounding. No engine's key has them.
_SPEED_ARGUMENTS = {
    "block_size",
    "data_parallel_size",
    "disable_log_stats",
    "distributed_executor_backend",
    "enable_chunked_prefill",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "max_num_batched_tokens",
    "max_num_seqs",
    "pipeline_parallel_size",
    "tensor_parallel_size",
}


def common_identity(model: Model, rope_follows_length: bool) -> dict[str, Any]:
    arguments = {name: value for name, value in model.engine_args.items() if name not in _SPEED_ARGUMENTS}
    return {"arguments": arguments, "endpoint": None}


@dataclass(frozen=True, kw_only=True)
class Description:
    """Each engine's package has one, as DESCRIPTION."""

    name: EngineKind
    """Also that of its package, and of the extra that installs it."""
    title: str
    """For messages."""
    implementation: str
    """Its class, as module:Class."""
    packages: tuple[str, ...] = ()
    """What that extra brings."""

    is_remote: bool = False
    """A server holds the weights and ends the replies, and can apply a chat template of its own."""
    shares_prefixes: bool = True
    """Requests with a common prefix cost less on the same shard."""
    reserves_kv_cache: bool = False
    """It sets memory aside as it starts, and so needs the plan's longest request."""
    spans_gpus: bool = False
    follower: str | None = None
    """If it spans nodes, what the further ones run, as module:function. That gets the config, its rank, its
    address and a function that waits for the first node's arguments, and returns why it stopped."""
    can_stream: Callable[[Model], bool] = lambda model: False
    """Whether it can load this model straight from S3, with what is installed here."""

    check_model: Callable[[Model], object] = lambda model: None
    """Raises InvalidInput for settings that it cannot take."""
    check_scoring: Callable[[Model], None] = lambda model: None
    """Likewise for settings under which it gives no likelihoods."""
    probe_scoring: Callable[[EngineConfig, bool], None] | None = None
    """Where only a trial tells whether it gives them: of a continuation, or with True of a whole text."""
    adapter_obstacle: Callable[[Mapping[str, list[int]], Mapping[str, Any]], str | None] | None = None
    """Why it cannot apply an adapter with these shapes to a model of this config, if it cannot."""

    identity: Callable[[Model, bool], dict[str, Any]] = common_identity
    """Its part of the model's key. It is told whether RoPE follows a text's length within the window."""
    corrected_dtypes: tuple[str, ...] = ()
    """In these an earlier release computed wrongly, so the model has another key than it had then."""
    imports_early: bool = False
    """Whether a local run imports it while prepare works. Its import must then depend on no setting."""
    once_ignored_rope_switch: bool = False
    """With decoding version 1 it went on with its cache where LongRoPE changes every position's encoding."""

    @property
    def images(self) -> EngineImages:
        return ENGINE_IMAGES[self.name]
