"""prepare: check everything, pin it, and find the requests that have no stored response."""

import gzip
import json
import tempfile
from collections.abc import Set
from dataclasses import replace
from functools import partial
from pathlib import Path

from evalrun.cache import encoding
from evalrun.core import gc_tuning, warnings, watchdog
from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.core.requests import GenerationRequest
from evalrun.engines import layout
from evalrun.engines.base import EngineConfig
from evalrun.evaluators import kind_of
from evalrun.models import sources
from evalrun.plan import conversion, early_stop, kept_drafts, sharding
from evalrun.plan import format as plans
from evalrun.plan.draft import Draft, about
from evalrun.plan.execution import Execution, Reporter, Role
from evalrun.plan.format import Plan
from evalrun.plan.sizing import lengths
from evalrun.plan.sizing.sizer import Sizer
from evalrun.stages import conversations
from evalrun.stages.scoring.answered_rows import model_ledger
from evalrun.stages.scoring.judgments import Judgments
from evalrun_api.reports import ModelSize, Planned


def run(execution: Execution, report: Reporter) -> None:
    """A plan that exists is kept: the execution's pins never move."""
    is_planned = execution.storage.exists(execution.uri(plans.PLAN_FILE))
    report(still_needed(execution) if is_planned else write_plan(execution))


def still_needed(execution: Execution) -> Planned:
    plan = plans.load(execution)
    return _needs(execution, plan, *model_ledger(execution, plan).planned())


@gc_tuning.seldom()
def write_plan(execution: Execution, scores_here: bool = False) -> Planned:
    with tempfile.TemporaryDirectory() as folder, warnings.collected() as warned:
        drafted = kept_drafts.draft(execution, Path(folder))
        for error in drafted.model_errors:
            raise error
        if scores_here:
            _check_graders(drafted)
        drafted = replace(drafted, plan=conversion.with_converted_weights(execution, drafted.plan))
        missing = _missing_requests(execution, drafted)
        if missing:
            _check_likelihoods(execution, drafted)
        _write_requests(execution, drafted, missing, Path(folder, plans.REQUESTS_FILE))
        for task in drafted.tasks.values() if scores_here and missing else ():
            kind_of(task.evaluator).check_local(task)
        plan = _with_longest_request(execution, drafted)
        needs = partial(_needs, execution, plan, len(drafted.requests), len(missing), is_local=scores_here)
        # A model that does not fit leaves no files. With nothing missing, the judge's needs are read there.
        planned = needs() if missing else None
        for file in Path(folder).iterdir():
            execution.storage.write(plans.file_uri(execution, plan, file.name), file)
        planned = planned or needs()
    plan = plan.model_copy(update={"warnings": list(dict.fromkeys([*plan.warnings, *warned]))})
    execution.storage.write(execution.uri(plans.PLAN_FILE), json.dumps(plan.model_dump()).encode())
    return planned


def _with_longest_request(execution: Execution, drafted: Draft) -> Plan:
    model = drafted.plan.model
    # Only the model's processor knows an image's tokens.
    if model is None or not model.engine_description.reserves_kv_cache or drafted.plan.most_images:
        return drafted.plan
    longest = partial(lengths.longest_request, execution.model_storage("model"), model)
    scored = longest(each for each in drafted.requests.values() if not isinstance(each, GenerationRequest))
    generated = longest(each for each in drafted.requests.values() if isinstance(each, GenerationRequest))
    overall = None if generated is None else max(generated, scored or 0) or None
    return drafted.plan.model_copy(update={"longest_request": overall, "longest_scored": scored})


def _missing_requests(execution: Execution, drafted: Draft) -> Set[str]:
    model, keys = drafted.plan.model, drafted.requests.keys
    if not model:
        return set()
    missing = keys - plans.cache_of(execution, model).find(keys).keys()
    return missing - conversations.replay_planned(execution, drafted.plan, drafted.requests)


def _needs_judge(execution: Execution, plan: Plan) -> bool:
    judgments = Judgments(execution, plan, model_ledger(execution, plan))
    pending = judgments.pending()
    return bool(pending - conversations.replay(execution, plan, "judge", judgments.conversations(pending)))


def _write_requests(execution: Execution, drafted: Draft, missing: Set[str], path: Path) -> None:
    rounds = early_stop.write_order(execution, drafted.requests, path.parent)
    model = drafted.plan.model
    shares_prefixes = model is None or model.engine_description.shares_prefixes
    with gzip.open(path, "wt", compresslevel=1) as file:
        for placed in (each for part in rounds for each in sharding.place(part, missing, shares_prefixes)):
            line = {"key": placed.key, "position": placed.position, "missing": placed.is_missing}
            file.write(json.dumps(line | {"request": encoding.encode(placed.request)}) + "\n")


def _check_graders(drafted: Draft) -> None:
    """Better to learn that the sandbox cannot start before the model has run than after."""
    for label in drafted.tasks:
        with about(f"Evaluator {label}"):
            drafted.scorer(label).check_setup()


def _check_likelihoods(execution: Execution, drafted: Draft) -> None:
    """Only asking a server shows whether it gives them."""
    model, pinned = execution.model("model"), drafted.plan.pinned("model")
    uses = [(label, use) for label, needs in drafted.outlines.items() for use in needs.likelihoods]
    if not uses or not (probe := pinned.engine_description.probe_scoring):
        return
    label, first = uses[0]
    with watchdog.on("the model's endpoint"), about(f"Evaluator {label}"):
        try:
            probe(EngineConfig(model, api_key=execution.api_key("model")), first.is_perplexity)
        except InvalidInput as error:
            if error.reason != "LikelihoodUnavailable":
                raise
            raise InvalidInput(f"{first.metric}: {error} {first.advice}", error.reason) from error
    after_prompt = [use for _, use in uses if not use.is_perplexity]
    if after_prompt and model.chat_template and pinned.template is None:
        raise after_prompt[0].unavailable(
            "with chatTemplate: true an endpoint gives them only if model.tokenizer or chatTemplateUri is set"
        )


def _needs(execution: Execution, plan: Plan, requests: int, missing: int, is_local: bool = False) -> Planned:
    needs_judge = plan.judge and (missing or _needs_judge(execution, plan))
    return Planned(
        requests=requests,
        missing=missing,
        engine=plan.model.engine if plan.model else None,
        judge_engine=plan.pinned("judge").engine if needs_judge else None,
        size=_fitted(execution, plan, "model", is_local) if missing else None,
        judge_size=_fitted(execution, plan, "judge", is_local) if needs_judge else None,
        architecture=_shared_architecture(execution, plan) if missing and not is_local else None,
    )


def _fitted(execution: Execution, plan: Plan, role: Role, is_local: bool) -> ModelSize | None:
    """A local run has no pod to size, so without a GPU it has nothing to learn."""
    if plan.pinned(role).weights is None or (is_local and not execution.gpus(role)):
        return None
    sizer = Sizer(execution, plan, role)
    sizer.check_fit(is_local)
    return sizer.size()


def _shared_architecture(execution: Execution, plan: Plan) -> str | None:
    """Which runs of a fleet may share an engine.

    Equal for models that may take each other's place. The engine compares their tensors in turn.
    """
    pinned = plan.model
    if pinned is None or pinned.weights is None:
        return None
    config = sources.read_settings(execution.model_storage("model"), pinned.weights, "config.json")
    base = pinned.weights.identity if pinned.adapter else None
    return digest([pinned.engine, pinned.dtype, layout.architecture(execution.model("model"), config), base])
