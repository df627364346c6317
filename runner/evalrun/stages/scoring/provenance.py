"""What a result was made from, for its summary."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

from evalrun.core.hashing import digest
from evalrun.models import raw
from evalrun.plan.draft import now
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan
from evalrun.stages.scoring import setup
from evalrun.stages.scoring.samples import column_names
from evalrun.storage import uris
from evalrun.tasks.protocol import Scorer
from evalrun_api.provenance import (
    EvaluatorProvenance,
    InferenceProvenance,
    MetricProvenance,
    ModelProvenance,
    Provenance,
)


def of(
    execution: Execution,
    plan: Plan,
    scorers: Sequence[Scorer],
    inference: InferenceProvenance,
    is_drawn: bool = False,
) -> Provenance:
    """`is_drawn` says that an endpoint sampled whatever it was asked."""
    return Provenance(
        run=execution.run.metadata.name,
        namespace=execution.run.metadata.namespace,
        execution_id=execution.id,
        step=execution.spec.step,
        started_at=plan.created_at,
        finished_at=now(),
        model=_evaluated(execution, plan, scorers) if plan.model else None,
        judge=_model(execution, plan, "judge") if plan.judge else None,
        evaluators={
            scorer.evaluator.label: of_evaluator(plan, scorer).model_copy(
                update={"setup": setup.of(plan, scorer, execution.spec.judge)}
                | ({"is_sample": True} if is_drawn and not scorer.evaluator.is_recorded else {})
            )
            for scorer in scorers
        },
        versions={"python": platform.python_version()}
        | {name: version(name) for name in ("evalrun", "math-verify")},
        inference=inference,
    )


def _evaluated(execution: Execution, plan: Plan, scorers: Sequence[Scorer]) -> ModelProvenance:
    """Evaluators that ask in different forms leave the form unnamed."""
    first, *others = {prompt_form(plan, scorer) for scorer in scorers}
    return _model(execution, plan, "model").model_copy(update={"prompt_form": None if others else first})


def prompt_form(plan: Plan, scorer: Scorer) -> str:
    return scorer.asked(plan.model).prompt_form or plan.pinned("model").prompt_form


def _model(execution: Execution, plan: Plan, role: Role) -> ModelProvenance:
    model, pinned = execution.model(role), plan.pinned(role)
    weights, adapter = pinned.raw or pinned.weights, pinned.adapter
    source = raw.shown(pinned.raw) if pinned.raw else weights.uri if weights else None
    return ModelProvenance(
        name=model.shown_name,
        key=pinned.key,
        engine=pinned.engine,
        source=uris.shown(model.endpoint.url) if model.endpoint else source,
        weights_hash=weights.identity if weights else None,
        adapter=adapter.uri if adapter else None,
        adapter_hash=adapter.identity if adapter else None,
        dtype=pinned.dtype,
        window=pinned.window,
        prompt_form=pinned.prompt_form,
        chat_template_hash=digest(pinned.template.model_dump()) if pinned.template else None,
    )


def is_sample(plan: Plan, scorer: Scorer) -> bool:
    """Fewer rows than were asked for are the whole dataset."""
    dataset, rows = scorer.evaluator.dataset, plan.evaluators[scorer.evaluator.label].rows
    most = dataset.sample.count if dataset.sample else dataset.limit
    return (most is not None and rows >= most) or scorer.asked(plan.model).is_sampled


def of_evaluator(plan: Plan, scorer: Scorer) -> EvaluatorProvenance:
    """Without the setup, which is known only after grading."""
    evaluator, generation = scorer.evaluator, scorer.asked(plan.model).generation
    planned = plan.evaluators[evaluator.label]
    return EvaluatorProvenance(
        is_sample=is_sample(plan, scorer),
        benchmark=evaluator.definition,
        dataset=uris.shown(evaluator.dataset.uri),
        keys=evaluator.dataset.keys,
        data_hash=planned.data_hash,
        prompt_hash=planned.prompt_hash,
        first_prompt=planned.first_prompt,
        generation=generation.model_dump(exclude_none=True) if generation else None,
        metrics={
            metric.name: MetricProvenance(
                aggregate=metric.aggregate.name, lower_is_better=metric.lower_is_better, bounds=metric.bounds
            )
            for metric in scorer.metrics
        },
        columns=column_names(scorer),
    )
