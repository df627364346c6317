"""Which part of a result's setup each field of an evaluator belongs to."""

_NO_PART = ""
_FIELDS = {
    "rows": "dataset.limit dataset.sample clusterBy",
    "prompts": "prompt agent.protocol inspect.args inspect.config.system_message"
    " lmEval.numFewshot lmEval.applyChatTemplate lmEval.fewshotAsMultiturn",
    "generation": "generation agent.maxSteps inspect.config lmEval.genKwargs",
    "environment": "codeExecution.device",
    # They shape no figure, or choose metrics, or only say where something lies whose content is recorded.
    _NO_PART: "label benchmark definition suite overall weight maxInvalid outputColumns metrics groupBy"
    " useSemanticJudge dataset mirror prompt.fewShot.uri lmEval.includePath inspect.task arena.entrants",
}
PARTS = {field: part for part, fields in _FIELDS.items() for field in fields.split()}
"""By an evaluator's field or section. One that is not here counts as scoring."""


def part_of(field: str) -> str:
    while field and field not in PARTS:
        field = field.rpartition(".")[0]
    return PARTS.get(field, "scoring")
