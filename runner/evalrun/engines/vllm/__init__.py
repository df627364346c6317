"""The vllm engine: vLLM schedules and computes; tokens, sums and stops are ours, as with torch."""

from typing import Any

from evalrun.engines.description import Description, common_identity
from evalrun.engines.vllm import checks
from evalrun_api.model import Model


def _identity(model: Model, rope_follows_length: bool) -> dict[str, Any]:
    rope = {"rope": "by each request's length"} if rope_follows_length else {}  # it once followed the window
    # Under auto, a GPU without bfloat16 stores what it computed in another type, which this must not reuse.
    stated = {"dtypeIsStated": True} if model.dtype == "bfloat16" else {}
    return common_identity(model, rope_follows_length) | rope | stated


DESCRIPTION = Description(
    name="vllm",
    title="vLLM",
    implementation="evalrun.engines.vllm.engine:VllmEngine",
    packages=("vllm",),
    reserves_kv_cache=True,
    spans_gpus=True,
    follower="evalrun.engines.vllm.follower:follow",
    can_stream=checks.can_stream,
    check_model=checks.given_arguments,
    check_scoring=checks.check_for_scoring,
    adapter_obstacle=checks.adapter_obstacle,
    identity=_identity,
)
