"""In prepare: a task's rows and requests, and all that the plan keeps of it."""

from dataclasses import dataclass, replace

from evalrun.core.hashing import digest
from evalrun.core.warnings import warn
from evalrun.evaluators.lm_eval import (
    asking,
    generation_config,
    index,
    metrics,
    pinning,
    preparing,
    results,
    settings,
    setups,
    state,
)
from evalrun.evaluators.lm_eval.preparing import Asked, Prepared
from evalrun.tasks.protocol import PlanInputs
from evalrun.tasks.rows import selection
from evalrun_api.evaluator import Evaluator


@dataclass(frozen=True)
class Planned:
    rows: list[Asked]
    kept: state.State
    prompt_hash: str
    figures: dict[str, list[str]]
    """The metrics that each task and group will have a figure for."""


def plan(evaluator: Evaluator, inputs: PlanInputs) -> Planned:
    spec, rows, forms = inputs.model_spec, list[Asked](), set[bool]()
    # lm-eval passes its model's arguments on, and RULER's tasks read the tokenizer's name from them.
    metadata = {"pretrained": spec.tokenizer or spec.name} if spec else {}
    assert evaluator.lm_eval
    if evaluator.lm_eval.apply_chat_template:
        inputs = replace(inputs, model=inputs.model.in_chat_form())
    has_own_limit = generation_config.sets_limit(evaluator.lm_eval.gen_kwargs)
    defaults = generation_config.of(inputs, has_own_limit)
    with preparing.prepared(evaluator, inputs.storage, metadata) as prepared:
        for name, task in prepared.loaded.tasks.items():
            forms.add(is_chat := settings.is_chat(evaluator, inputs, task.OUTPUT_TYPE == "generate_until"))
            rows += prepared.rows(
                name, asking.Asker(inputs.model, evaluator.generation, is_chat, defaults, has_own_limit)
            )
        files = pinning.own_files(prepared.around, prepared.folder) | pinning.fetched_files(prepared.around)
        planned = metrics.planned(prepared.loaded, prepared.metrics, evaluator.metrics)
        names = [metric.name for metric in planned]
        kept = state.State(
            release=index.VERSION,
            files=state.packed(files),
            first_docs=state.as_json(prepared.first_docs),
            metrics=planned,
            is_chat=any(forms),
            runs_code=prepared.runs_code,
            samples_replies=any(
                getattr(each, "temperature", 0) for _, asked in rows for each in asked.get(asking.REPLIES, ())
            ),
            setup=setups.of(prepared.loaded, prepared.task_setups, names, prepared.folder),
        )
    for text in settings.warnings(evaluator, inputs, any(forms)):
        warn(text)
    if sample := evaluator.dataset.sample:
        drawn = selection.draw(sample, ((row.id, row.group or "") for row, _ in rows))
        rows = [rows[position] for position in sorted(drawn)]
    if len({row.cluster for row, _ in rows}) == len(rows):  # no question repeats
        for row, _ in rows:
            row.cluster = None
    prompts = digest([prepared.prompts, evaluator.generation.model_dump(exclude_defaults=True)])
    return Planned(rows, kept, prompts, _figures(prepared, names))


def _figures(prepared: Prepared, names: list[str]) -> dict[str, list[str]]:
    loaded = prepared.loaded
    return {
        node: [name for name in names if name in given and results.weighting(loaded, node, name) is not None]
        for node in (*loaded.groups, *loaded.tasks)
        for given in [{name for task in results.tasks_under(loaded, node) for name in prepared.metrics[task]}]
    }
