"""`evalrun.evaluate`: a manifest's run, from one call."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from evalrun.core import extras
from evalrun.core.errors import InvalidInput
from evalrun.launch import local
from evalrun.launch.in_memory import arguments, runner
from evalrun.launch.in_memory.arguments import Evaluators, Output
from evalrun.launch.in_memory.function import FunctionModel
from evalrun.launch.in_memory.runner import CallersModel
from evalrun.launch.manifest import DEFAULT_OUTPUT
from evalrun.results.notebook import ShownSummary
from evalrun.tasks import metric_functions
from evalrun_api.model import Model
from evalrun_api.summary import Summary


def evaluate(
    model: Any,
    evaluators: Evaluators,
    tokenizer: Any = None,
    output: Output | None = None,
    *,
    name: str | None = None,
    version: str | None = None,
    concurrency: int | None = None,
    model_settings: Mapping[str, Any] | None = None,
    **spec: Any,
) -> Summary:
    """Scores a model here. A blocking gate raises nothing: see the summary's is_blocked.

    Args:
        model: A hub id or folder, a manifest's `model`, a transformers model in memory, a function from
            a list of messages to a text, or None where the replies are recorded.
        evaluators: Catalog names, or a manifest's evaluators. In those, `dataset.rows` may be a DataFrame,
            a `datasets.Dataset` or a list of dicts, and a metric may be a function of `row` and `reply`.
        tokenizer: A tokenizer or its name. Default: the one that the model was loaded with.
        output: Where responses and results go, or a manifest's `output`. Default: the folder `results`.
        name: The run's name. Default: from the model's.
        version: Of a function. Only with one, and with the same code, are its responses used again.
        concurrency: Calls of a function at one time. Default: 8.
        model_settings: For a model in memory, such as `{"chatTemplate": False}`.
        spec: Any other field of a manifest's spec, such as `gates`, `judge` or `step`.
    """
    options = {"tokenizer": tokenizer, "model_settings": model_settings}
    options |= {"version": version, "concurrency": concurrency}
    own: CallersModel | None = None
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        _refuse_others(options, "a model in memory", "tokenizer", "model_settings")
        own = in_memory(model, tokenizer, model_settings)
    elif callable(model):
        _refuse_others(options, "a function", "version", "concurrency")
        own = FunctionModel(model, version, concurrency)
    else:
        _refuse_others(options, "a model that is named", "tokenizer", "model_settings")
    fields = {"name": own.name, **own.settings} if own else _named(model, tokenizer, model_settings)
    if isinstance(spec.get("judge"), str):
        spec["judge"] = {"name": spec["judge"]}
    subject = name or str(fields.get("name", "recorded"))
    run, _ = arguments.manifest(
        subject, evaluators, output or DEFAULT_OUTPUT, spec | {"model": fields or None}
    )
    with metric_functions.running(run.spec.evaluators):
        if own:
            return ShownSummary.of(runner.run(run, own, runner.Ranks()))
        return ShownSummary.of(local.run(run, lambda _stage: lambda _report: None))


def in_memory(model: Any, tokenizer: Any, settings: Mapping[str, Any] | None) -> CallersModel:
    extras.require("torch", ("transformers", "xxhash"), "A model in memory")
    from evalrun.launch.in_memory.weights import ModelInMemory

    return ModelInMemory(model, tokenizer, settings)


def _refuse_others(options: Mapping[str, Any], kind: str, *taken: str) -> None:
    if others := [name for name, value in options.items() if value is not None and name not in taken]:
        raise InvalidInput(f"{others[0]} does not apply to {kind}, which takes {' and '.join(taken)}.")


def _named(model: Any, tokenizer: Any, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(model, str | os.PathLike | Mapping | Model | None):
        raise InvalidInput(
            f"model is a {type(model).__name__}. It must be a name, a manifest's model, a transformers "
            "model or a function."
        )
    if not isinstance(tokenizer, str | os.PathLike | None):
        raise InvalidInput("With a model that is named, tokenizer must be a hub id or a folder too.")
    model = model.model_dump(exclude_unset=True) if isinstance(model, Model) else model
    fields = {"name": model} if isinstance(model, str | os.PathLike) else dict(model or {})
    return fields | dict(settings or {}) | ({"tokenizer": tokenizer} if tokenizer else {})
