"""In prepare: loading a task with its data, and having lm-eval build every row's instances."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any
from unittest import mock

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.requests import GenerationRequest, Request
from evalrun.core.warnings import warn
from evalrun.evaluators.lm_eval import index, loader, metrics, requests, settings, setups, state
from evalrun.evaluators.lm_eval.loader import Loaded
from evalrun.evaluators.lm_eval.runtime import Programs, Runtime, fetched_files, own_files
from evalrun.evaluators.lm_eval.sources import Sources, task_folder
from evalrun.storage import Storage, uris
from evalrun.tasks.protocol import LikelihoodUse, Outline, PlanInputs
from evalrun.tasks.rows import selection
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate

FEWSHOT_SEED = 1234
MULTIMODAL = "it takes images or sound, and lm-eval's tasks run here only on text"
UNSAFE = (
    "it is marked unsafe_code and runs the model's code in a way of its own, outside our sandbox. "
    "A task can use the sandbox through evaluate.load('code_eval')"
)
PlannedRow = tuple[Row, dict[str, list[Request]]]


@dataclass
class Prepared:
    evaluator: Evaluator
    runtime: Runtime
    folder: Path | None
    loaded: Loaded
    first_docs: list[Any]
    metrics: dict[str, list[str]] = field(default_factory=dict)
    """By the task, once it is built."""
    prompts: list[Any] = field(default_factory=list)
    task_setups: dict[str, setups.TaskSetup] = field(default_factory=dict)
    runs_code: bool = False

    def rows(self, name: str, asker: requests.Asker) -> Iterator[PlannedRow]:
        within = [
            group.name
            for group in self.loaded.groups.values()
            if group.name != self.loaded.name and name in self.loaded.tasks_under(group.name)
        ]
        columns = _source_columns(self.loaded.tasks[name])
        for instances in self.built(name, asker.chat_template if asker.is_chat else None):
            row, asked = _row(name, instances), {}
            question = {key: row.columns[key] for key in columns} if columns <= row.columns.keys() else None
            row.cluster = digest(question or row.columns)
            row.group, row.breakdowns = None if self.loaded.is_single else name, within
            try:
                asked = asker.requests(instances)
            except InvalidRow as cause:
                row.refuse(cause)
            if replies := [r for r in asked.get(requests.REPLIES, ()) if isinstance(r, GenerationRequest)]:
                row.keys["limits"] = [each.max_tokens for each in replies]
                row.keys["budgets"] = replies[0].thinking_tokens, replies[0].spare_thinking_tokens
            yield row, asked

    def built(self, name: str, chat_template: Callable[..., str] | None) -> list[list[Any]]:
        """Each row's instances."""
        task = self.loaded.tasks[name]
        self._build(name, task, chat_template)
        instances, task._instances = task.instances, None
        rows = [sorted(row, key=attrgetter("idx")) for _, row in groupby(instances, attrgetter("doc_id"))]
        self._try(name, task, rows[0])
        return rows

    def _build(self, name: str, task: Any, template: Callable[..., str] | None) -> None:
        """As lm-eval's simple_evaluate does."""
        settings = self.evaluator.lm_eval
        assert settings
        if getattr(task, "MULTIMODAL", False):
            raise InvalidInput(f"{name} cannot run: {MULTIMODAL}.", "BadTask")
        if task.config.output_type == "generate_until":
            task.config.generation_kwargs = (task.config.generation_kwargs or {}) | settings.gen_kwargs
        if task.config.num_fewshot != 0 and settings.num_fewshot is not None:
            task.config.num_fewshot = settings.num_fewshot
        task.config.num_fewshot = task.config.num_fewshot or 0
        task.set_fewshot_seed(FEWSHOT_SEED)
        form = {
            "system_instruction": self.evaluator.prompt.system,
            "apply_chat_template": bool(template),
            "fewshot_as_multiturn": bool(template) and settings.fewshot_as_multiturn,
        }
        setups.add_asking(self.task_setups[name], task, form)
        task.build_all_requests(limit=self.evaluator.dataset.limit, chat_template=template, **form)
        config, first = task.config, task.doc_to_text(task.instances[0].doc)
        said = [config.description, first, config.target_delimiter, config.generation_kwargs]
        self.prompts.append(state.as_json([name, task.VERSION, config.num_fewshot, form, *said]))

    def _try(self, name: str, task: Any, row: list[Any]) -> None:
        before = self.runtime.programs.asked
        kinds, opened, files = list(map(requests.kind_of, row)), set[str](), self.task_setups[name].files
        self._pass_remarks_on()
        with mock.patch.object(self.runtime, "opened", opened):
            self.metrics[name] = metrics.tried(task, row[0].doc, kinds, row[0].repeats)
        self.runtime.remarks.taken()  # they are about made-up responses
        files.update(filter(Path.is_file, map(Path, opened)))
        assert self.runtime.opened is not None
        self.runtime.opened.update(map(str, files))
        uses_sandbox = self.runtime.programs.asked > before
        if getattr(task, "UNSAFE_CODE", False) and not uses_sandbox:
            raise InvalidInput(f"{name} cannot run: {UNSAFE}.", "BadTask")
        self.runs_code |= uses_sandbox

    def _pass_remarks_on(self) -> None:
        """lm-eval warns of each default that a YAML leaves unsaid, which only its author can mend."""
        for text in self.runtime.remarks.taken(logging.WARNING if self.folder else logging.ERROR):
            warn(f"lm-eval says: {text}")


def _source_columns(task: Any) -> set[str]:
    """Those from before process_docs, by which two tasks' rows are the same question."""
    split = task.config.test_split or task.config.validation_split
    source = task.dataset.get(split) if isinstance(getattr(task, "dataset", None), dict) else None
    return set(getattr(source, "column_names", None) or ())


def _row(task: str, instances: list[Any]) -> Row:
    text = state.as_json(instances[0].doc)
    doc = state.strict(text)
    keys = {
        "task": task,
        "instances": list(map(requests.kind_of, instances)),
        "repeats": instances[0].repeats,
    }
    if not isinstance(doc, dict) or state.as_json(doc) != text:
        keys["doc"] = text
    columns = doc if isinstance(doc, dict) else {"doc": doc}
    return Row(f"{task} doc {instances[0].doc_id}", columns, id=digest([task, doc]), keys=keys)


@contextmanager
def _prepared(
    evaluator: Evaluator, storage: Storage, metadata: dict[str, Any], fills_mirror: bool = False
) -> Iterator[Prepared]:
    settings = evaluator.lm_eval
    assert settings
    with tempfile.TemporaryDirectory() as name, loader.explained(settings.task):
        scratch = Path(name)
        folder = task_folder(storage, settings.include_path, scratch)
        sources = Sources(storage, scratch, folder, evaluator.mirror, fills_mirror)
        runtime = Runtime(Programs(evaluator.code_execution), scratch, folder, sources)
        with runtime.entered():
            tasks = loader.manager(folder, metadata | settings.metadata)
            loader.check_name(tasks, settings.task, folder)
            runtime.remarks.taken()  # they may be about any task in the folder
            runtime.opened = set()
            loaded, first_docs = loader.with_data(tasks, settings.task, runtime)
            recorded = {name: setups.before_running(task) for name, task in loaded.tasks.items()}
            yield Prepared(evaluator, runtime, folder, loaded, first_docs, task_setups=recorded)


def plan(evaluator: Evaluator, inputs: PlanInputs) -> tuple[list[PlannedRow], Outline]:
    spec, rows, forms = inputs.model_spec, list[PlannedRow](), set[bool]()
    # lm-eval passes its model's arguments on, and RULER's tasks read the tokenizer's name from them.
    metadata = {"pretrained": spec.tokenizer or spec.name} if spec else {}
    assert evaluator.lm_eval
    if evaluator.lm_eval.apply_chat_template:
        inputs = replace(inputs, model=inputs.model.in_chat_form())
    has_own_limit = requests.sets_limit(evaluator.lm_eval.gen_kwargs)
    defaults = requests.model_defaults(inputs, has_own_limit)
    with _prepared(evaluator, inputs.storage, metadata) as prepared:
        for name, task in prepared.loaded.tasks.items():
            forms.add(is_chat := settings.is_chat(evaluator, inputs, task.OUTPUT_TYPE == "generate_until"))
            rows += prepared.rows(
                name, requests.Asker(inputs.model, evaluator.generation, is_chat, defaults, has_own_limit)
            )
        files = own_files(prepared.runtime, prepared.folder) | fetched_files(prepared.runtime)
        planned = metrics.planned(prepared.loaded, prepared.metrics, evaluator.metrics)
        names = [metric.name for metric in planned]
        state.keep(files, inputs.files.folder)
        kept = state.State(
            release=index.VERSION,
            first_docs=state.as_json(prepared.first_docs),
            metrics=planned,
            is_chat=any(forms),
            runs_code=prepared.runs_code,
            samples_replies=any(
                getattr(each, "temperature", 0)
                for _, asked in rows
                for each in asked.get(requests.REPLIES, ())
            ),
        )
        setup = setups.of(prepared.loaded, prepared.task_setups, names, prepared.folder)
    for text in settings.warnings(evaluator, inputs, any(forms)):
        warn(text)
    if sample := evaluator.dataset.sample:
        drawn = selection.draw(sample, ((row.id, row.group or "") for row, _ in rows))
        rows = [rows[position] for position in sorted(drawn)]
    if len({row.cluster for row, _ in rows}) == len(rows):  # no question repeats
        for row, _ in rows:
            row.cluster = None
    return rows, Outline(
        [metric.info for metric in planned],
        kept.model_dump_json(),
        setup,
        prompt_hash=digest([prepared.prompts, evaluator.generation.model_dump(exclude_defaults=True)]),
        likelihoods=_likelihood_uses(rows, names[0]),
        has_groups=True,
        runs_code=kept.runs_code,
        check_gate=partial(_check_gate, evaluator.lm_eval.task, _figures(prepared, names), kept.runs_code),
    )


def _likelihood_uses(rows: list[PlannedRow], metric: str) -> list[LikelihoodUse]:
    kinds = {kind for row, _ in rows for kind in row.keys["instances"]}
    advice = "Use a local engine, or an endpoint that gives them, such as vLLM's."
    return [
        LikelihoodUse(metric, advice, is_perplexity=kind == "loglikelihood_rolling")
        for kind in sorted(kinds & {"loglikelihood", "loglikelihood_rolling"})
    ]


def _check_gate(whole: str, figures: dict[str, list[str]], runs_code: bool, gate: Gate, place: str) -> None:
    groups = [name for name in figures if name != whole]
    if gate.group and gate.group not in groups:
        has = f"it has {', '.join(groups)}" if groups else "it is a single task"
        problem = f"group is {gate.group}, which is no task or group within {whole}; {has}"
    elif not (known := figures.get(gate.group or whole)):
        problem = f"group must name one of {', '.join(groups)}: lm-eval gives no figure for all of them"
    elif gate.metric not in known:
        problem = f"metric is {gate.metric}, but {gate.group or gate.evaluator} has {'; '.join(known)}"
    elif gate.stop_early and runs_code:
        problem = "stopEarly would run the model's code in the infer pods. Remove it"
    else:
        return
    raise InvalidInput(f"{place}.{problem}.", "InvalidSpec")


def _figures(prepared: Prepared, names: list[str]) -> dict[str, list[str]]:
    """The metrics that each task and group will have a figure for."""
    loaded = prepared.loaded
    return {
        node: [name for name in names if name in given and loaded.weighting(node, name) is not None]
        for node in (*loaded.groups, *loaded.tasks)
        for given in [{name for task in loaded.tasks_under(node) for name in prepared.metrics[task]}]
    }


def fill_mirror(storage: Storage, target: str, task: str, include_path: str | None) -> int:
    """Gives the number of datasets."""
    fields = {
        "lmEval": {"task": task, "includePath": include_path},
        "mirror": target,
        "dataset": {"limit": 1},
    }
    with _prepared(Evaluator.model_validate(fields), storage, {}, fills_mirror=True) as prepared:
        for name in prepared.loaded.tasks:
            prepared.built(name, None)
        for name, path in fetched_files(prepared.runtime).items():
            storage.write(uris.join(target, "lm-eval", name), path)
        assert prepared.runtime.sources
        return len(prepared.runtime.sources.copied)
