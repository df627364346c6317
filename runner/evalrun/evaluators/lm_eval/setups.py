"""The record of a task's setup: each part of its YAML under its own name, with the code that it uses."""

import hashlib
import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lm_eval.api.task import ConfigurableTask
from lm_eval.models.utils import normalize_gen_kwargs

from evalrun.core import code_identity
from evalrun.core.hashing import digest
from evalrun.evaluators.lm_eval import figures, index, state
from evalrun.evaluators.lm_eval.loader import Loaded
from evalrun_api.provenance import Setup

Named = dict[str, str]
_LONGEST_SHOWN = 60
_DEFAULTS = {"target_delimiter": " ", "fewshot_delimiter": "\n\n"}
_OF_EXAMPLES = ("doc_to_text", "doc_to_choice", "doc_to_target", "gen_prefix", *_DEFAULTS)


@dataclass
class TaskSetup:
    prompts: Named
    scoring: Named
    filters: Named
    metrics: dict[str, Named]
    files: set[Path]
    """That scoring reads."""
    generation: Named = field(default_factory=dict)


def before_running(task: Any) -> TaskSetup:
    """Its code's caches would count, once it has run."""
    # With a context for each choice, doc_to_text gives the right one. A reply's choices are only its targets.
    is_scoring = {"doc_to_text": task.multiple_input, "doc_to_choice": task.OUTPUT_TYPE == "generate_until"}
    asking = ["description", "gen_prefix", "use_prompt", "fewshot_context", "construct_requests", *_DEFAULTS]
    asking += [name for name, scores in is_scoring.items() if not scores]
    scoring = ["doc_to_target", "process_results", *(name for name, scores in is_scoring.items() if scores)]
    filters = {each.name: each.filters for each in task._filters}
    higher, functions = task.higher_is_better(), task._metric_fn_list
    metrics = {
        name: {
            "metric_list": [functions.get(name), task._metric_fn_kwargs.get(name), higher.get(name)],
            "aggregation": aggregation,
        }
        for name, aggregation in task.aggregation().items()
    }
    scorers = _fields(task, scoring)
    return TaskSetup(
        _named(_fields(task, asking)),
        _named(scorers | {"output_type": task.OUTPUT_TYPE}),
        _named(filters),
        {name: _named(parts) for name, parts in metrics.items()},
        set(code_identity.files([scorers, filters, metrics], ignoring=_stateful())),
    )


def add_asking(setup: TaskSetup, task: Any, form: Mapping[str, Any]) -> None:
    """Once the evaluator's settings are laid over the task's."""
    config = task.config
    if form["apply_chat_template"]:
        multiturn = form["fewshot_as_multiturn"] and config.num_fewshot
        setup.prompts["the chat form"] = "a turn for each example" if multiturn else "one turn"
    if config.num_fewshot:
        setup.prompts |= {"num_fewshot": str(config.num_fewshot), "the few-shot examples": _examples(task)}
    if task.OUTPUT_TYPE == "generate_until":
        settings = dict(normalize_gen_kwargs(config.generation_kwargs or {}), repeats=config.repeats)
        idle = {"do_sample": settings["do_sample"], "repeats": 1, "temperature": 0}
        setup.generation = _named(
            {name: value for name, value in settings.items() if value != idle.get(name)}
        )


def _examples(task: Any) -> str:
    sampler, own = getattr(task, "sampler", None), task.fewshot_cfg
    form = {name: value for name in _OF_EXAMPLES if (value := getattr(own, name)) != task.config[name]}
    pool = list(getattr(sampler, "df", ()))
    used = pool[: task.config.num_fewshot + 1] if own.sampler == "first_n" else pool
    return digest([state.as_json(used), _shown([type(sampler), form])])


def of(loaded: Loaded, tasks: Mapping[str, TaskSetup], metrics: Sequence[str], folder: Path | None) -> Setup:
    paths = {path for each in tasks.values() for path in each.files if folder and path.is_relative_to(folder)}
    files = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.suffix != ".py")
    return Setup(
        prompts=_joined({name: each.prompts for name, each in tasks.items()}),
        generation=_joined({name: each.generation for name, each in tasks.items() if each.generation}),
        scoring=_joined({name: each.scoring for name, each in tasks.items()})
        | ({"the files that scoring reads": digest(files)} if files else {}),
        metric_scoring={
            metric: _joined({name: _of_metric(each, metric) for name, each in tasks.items()})
            | _weights(loaded, metric)
            for metric in metrics
        },
        environment={"lm-eval": index.VERSION},
    )


def _of_metric(setup: TaskSetup, name: str) -> Named:
    metric, _, filter_name = name.rpartition(",")
    if filter_name not in setup.filters:
        metric, filter_name = name, "none"
    if filter_name not in setup.filters:
        return {}
    # One entry of metric_list may give several metrics, under other names.
    listed = setup.metrics.get(metric) or {"metric_list": digest(setup.metrics)}
    return listed | {"filter_list": setup.filters[filter_name]}


def _weights(loaded: Loaded, metric: str) -> Named:
    found = {name: figures.is_weighted(group, metric) for name, group in loaded.groups.items()}
    return _joined(
        {name: {"weight_by_size": _shown(each)} for name, each in found.items() if each is not None}
    )


def _joined(by_task: Mapping[str, Named]) -> Named:
    """What all tasks share keeps its value, so that it outlasts a change in a group's members."""
    joined = {}
    for name in sorted({name for each in by_task.values() for name in each}):
        values = {task: each.get(name, "") for task, each in by_task.items()}
        first, *others = set(values.values())
        joined[name] = digest(values) if others else first
    return joined


def _fields(task: Any, names: Iterable[str]) -> dict[str, Any]:
    """A task's class may have a method in place of a field."""
    found = {}
    for name in names:
        value, method = getattr(task.config, name, None), getattr(type(task), name, None)
        if method is not getattr(ConfigurableTask, name, None):
            found[name] = [value, method, _helpers(type(task), method)]
        elif value not in (None, _DEFAULTS.get(name, "")):
            found[name] = value
    return found


def _helpers(kind: type, method: Any) -> list[Any]:
    """The members of its class that a method names, and so on."""
    found, names = [method], set[str]()
    for each in found:
        codes = [each.__code__] if hasattr(each, "__code__") else []
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, type(code))]
            new = [n for n in code.co_names if n not in names and hasattr(kind, n) and not n.startswith("__")]
            names.update(new)
            found += [getattr(kind, name) for name in new]
    return found[1:]


def _named(values: Mapping[str, Any]) -> Named:
    return {name: _shown(value) for name, value in values.items()}


def _shown(value: Any) -> str:
    is_texts = isinstance(value, list) and all(isinstance(each, str) for each in value)
    if (is_texts or isinstance(value, str | int | float)) and len(
        text := state.as_json(value)
    ) <= _LONGEST_SHOWN:
        return text
    return code_identity.of(value, ignoring=_stateful())


def _stateful() -> tuple[type, ...]:
    """These hold a random seed, or this machine's folders."""
    return logging.Logger, getattr(sys.modules.get("evaluate"), "EvaluationModule", logging.Logger)
