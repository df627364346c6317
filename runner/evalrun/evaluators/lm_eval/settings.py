"""What an evaluator's other fields mean for an lm-eval task."""

from evalrun.core.errors import InvalidInput
from evalrun.tasks.protocol import PlanInputs
from evalrun_api.evaluator import Evaluator

# For each field that applies, those of its own fields that do; none for all.
_APPLIES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("label", "lmEval", "mirror", "definition", "evalType", "metrics", "generation"), ()),
    **dict.fromkeys(("codeExecution", "weight", "overall", "maxInvalid", "outputColumns"), ()),
    "dataset": ("uri", "limit", "sample"),
    "prompt": ("system",),
}
PLAIN_TEXT = (
    "As in lm-eval, the model's chat template was not applied. For lm-eval's --apply_chat_template, set "
    "model.chatTemplate: true, or pass --apply-chat-template."
)


def check(evaluator: Evaluator) -> None:
    """A setting that would have no effect is refused."""
    idle = ["generation.samples"] * (evaluator.generation.samples > 1)
    for name, value in evaluator.model_dump(exclude_defaults=True).items():
        if name not in _APPLIES:
            idle += [name] * (value != {})
        elif _APPLIES[name]:
            idle += [f"{name}.{inner}" for inner in value if inner not in _APPLIES[name]]
    if idle:
        raise InvalidInput(
            f"{idle[0]} has no effect on an lm-eval task, whose YAML says how it is asked and scored. Remove "
            "it. For examples there is lmEval.numFewshot, and for a task of your own lmEval.includePath.",
            "InvalidSpec",
        )


def is_chat(evaluator: Evaluator, inputs: PlanInputs, generates: bool) -> bool:
    """lm-eval applies a template only when told to. But many endpoints generate only from messages."""
    assert evaluator.lm_eval
    model, spec, wanted = inputs.model, inputs.model_spec, evaluator.lm_eval.apply_chat_template
    if wanted is None and spec and (spec.chat_template or spec.chat_template_uri):
        wanted = True
    if wanted is None:
        return model.sends_messages and generates
    if wanted and model.prompt_form == "plain" and model.key:  # without a key, it was out of reach
        raise InvalidInput(
            "lmEval.applyChatTemplate is true, but the model has no chat template, or it is turned off.",
            "InvalidSpec",
        )
    return wanted and model.prompt_form == "chat"


def warnings(evaluator: Evaluator, inputs: PlanInputs, in_chat_form: bool) -> list[str]:
    assert evaluator.lm_eval
    is_unsaid = evaluator.lm_eval.apply_chat_template is None
    return [PLAIN_TEXT] * (is_unsaid and inputs.model.template is not None and not in_chat_form)
