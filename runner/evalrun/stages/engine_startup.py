"""From a plan to a running engine: weights that stream or are downloaded, in one process or several."""

import logging
import os
from dataclasses import replace

from evalrun import engines
from evalrun.core.errors import EvalrunError
from evalrun.core.warnings import warn
from evalrun.engines import weight_files
from evalrun.engines.base import Engine, EngineConfig
from evalrun.models import pinning, s3_cache, sources
from evalrun.models.sources import ModelFiles
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan
from evalrun.plan.sizing import kv_cache, weights
from evalrun.plan.sizing.sizer import Sizer
from evalrun.storage import Storage, uris

log = logging.getLogger(__name__)
_WEIGHTS = ".safetensors"


def config(execution: Execution, plan: Plan, role: Role, may_stream: bool) -> EngineConfig:
    """Fetches the pinned files, but for weights that the engine will read from S3 as it loads."""
    storage, pinned, streamed_from = execution.model_storage(role), plan.pinned(role), ""
    if may_stream and (source := pinned.weights) and _can_stream(execution, plan, role, source):
        files = {name: version for name, version in source.files.items() if not name.endswith(_WEIGHTS)}
        rest, streamed_from = ModelFiles(uri=source.uri, files=files), source.uri
        tokenizer = rest if pinned.tokenizer == source else pinned.tokenizer
        pinned = pinned.model_copy(update={"weights": rest, "tokenizer": tokenizer})
    model, gpus = execution.model(role), execution.gpus(role)
    fetched = pinning.engine_config(storage, model, pinned, gpus, execution.api_key(role))
    return replace(fetched, streamed_from=streamed_from)


def engine(execution: Execution, plan: Plan, role: Role, config: EngineConfig) -> Engine:
    pinned = plan.pinned(role)
    if role == "model" and execution.in_memory:
        return execution.in_memory.start(config)
    if pinned.weights and config.streamed_from:
        return _streamed(execution, plan, role, config, pinned.weights)
    if pinned.weights and (copies := Sizer(execution, plan, role).copies()).number > 1:
        from evalrun.engines.replicas import Replicas

        log.info("The %s runs as %d copies, which share the requests.", role, copies.number)
        return Replicas(pinned.engine, replace(config, gpus=copies.gpus), copies.number)
    return engines.start(pinned.engine, config)


def _can_stream(execution: Execution, plan: Plan, role: Role, source: ModelFiles) -> bool:
    """Not where HF_HOME asks for a copy to be kept, nor where several processes would each read it all."""
    model, pinned, storage = execution.model(role), plan.pinned(role), execution.model_storage(role)
    if uris.scheme(source.uri) != "s3" or "HF_HOME" in os.environ or execution.spec.storage.ca_bundle:
        return False
    if execution.all_gpus(role) > 1 or plan.most_images or s3_cache.folder_of(source.identity).exists():
        return False
    return pinned.engine_description.can_stream(model) and _is_plain(storage, source)


def _is_plain(storage: Storage, source: ModelFiles) -> bool:
    """vLLM looks into local files to set up quantised weights, and to tell whether a head is really tied."""
    outer = sources.read_settings(storage, source, "config.json")
    settings = kv_cache.text_config(outer)
    try:
        names = {tensor.name for tensor in weights.read(storage, source)}
    except ValueError:  # the engine says what is wrong with them
        return False
    has_head = any(name.endswith("lm_head.weight") for name in names)
    index = sources.read_settings(storage, source, weight_files.index_of(weight_files.SAFE))
    return (
        bool(names)
        and names == set(index.get("weight_map", names))
        and "quantization_config" not in {**outer, **settings}
        and has_head == (settings.get("tie_word_embeddings") is False)
        and _present(storage, source) == _pinned(source)
    )


def _pinned(source: ModelFiles) -> dict[str, str]:
    return {name: version for name, version in source.files.items() if name.endswith(_WEIGHTS)}


def _present(storage: Storage, source: ModelFiles) -> dict[str, str]:
    """What the streamer reads: every such file directly below the prefix, in its present version."""
    found = {uris.below(source.uri, entry.uri): entry.version for entry in storage.walk(source.uri)}
    return {name: version for name, version in found.items() if name.endswith(_WEIGHTS) and "/" not in name}


def _streamed(
    execution: Execution, plan: Plan, role: Role, config: EngineConfig, source: ModelFiles
) -> Engine:
    storage, name = execution.model_storage(role), plan.pinned(role).engine
    os.environ.update(storage.s3.streamer_variables())
    log.info("The %s's weights stream from %s.", role, source.uri)
    try:
        started = engines.start(name, config)
    except EvalrunError as error:
        if error.reason in ("OutOfMemory", "GpuDriverTooOld"):
            raise
        # The streamer has an S3 client of its own, which knows fewer credentials and sits out no outage.
        warn(f"Streaming failed, so the weights are downloaded. {error}")
    else:
        if _present(storage, source) == _pinned(source):
            return started
        started.close()
        raise s3_cache.changed(source.uri)
    return engines.start(name, replace(config, weights=sources.fetch(storage, source), streamed_from=""))
