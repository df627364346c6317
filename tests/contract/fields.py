"""An edit for each field of the spec. The fields come from its models, so a new one is covered unasked.

A field gets another value of its type, on the kind that its section belongs to. If that is refused, the test
fails until EDITS gives it a value that works, or REFUSED says why there is none.
"""

import copy
import json
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import certifi
from pydantic import BaseModel

from evalrun_api.spec import EvalRunSpec
from tests.contract.kinds import ROW_NUMBERS, SUITE, lines, sums
from tests.support import models, training

NO_INPUTS = ("output", "gates", "webhooks")
"""They say what is done with a result."""
USUAL_KIND = "key2_qa"
_WHOLE = ("pod", "stages", "resources", "queue", "apiKeySecretRef", "tokenSecretRef", "secretRef", "entrants")
_KIND_OF_SECTION = {
    "judge.": "judged",
    "evaluators.lmEval.": "lm_eval",
    "evaluators.inspect.": "inspect",
    "evaluators.agent.": "data_analysis",
    "evaluators.arena.": "arena",
    "evaluators.codeExecution.": "code",
}
_PRICES = {"prompt": 1, "output": 1}
_FIRST_FIELDS = {"prices": _PRICES, "sample": {"count": 8}, "overall": {"suite": "all"}}
_FIRST_FIELDS |= {"sharedCap": {"name": "team", "maxCost": 9}}
_SECRET = {"name": "a", "key": "b"}
_LOCAL = "model in a folder"


@dataclass(frozen=True)
class To:
    value: Any
    """A function gets the world, and may write files there."""
    kind: str | None = None
    beside: dict = field(default_factory=dict)
    """Fields that must change with it."""


def file(name, text, encoding="utf-8"):
    def write(world):
        (world.folder / name).parent.mkdir(exist_ok=True)
        (world.folder / name).write_text(text, encoding)
        return f"./{name}"

    return write


def _table(delimiter=",", header=True, encoding="utf-8"):
    rows = [("question", "target")] * header + [(f"Qué Q{n}?", str(100 + n)) for n in ROW_NUMBERS]
    return {
        "evaluators.dataset.uri": file("rows.csv", "".join(delimiter.join(r) + "\n" for r in rows), encoding)
    }


def _splits(world):
    file("splits/train.jsonl", lines(sums, 2, 70))(world)
    file("splits/test.jsonl", lines(sums))(world)
    return "splits"


def _sheets(world):
    import openpyxl

    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("second")):
        for row in [("question", "target"), *((f"Q{n}?", str(100 + n)) for n in ROW_NUMBERS)]:
            sheet.append(row)
    book.save(world.folder / "rows.xlsx")
    return "rows.xlsx"


def _certificate(world):
    end = ssl.PEM_FOOTER
    text = Path(certifi.where()).read_text()
    return text[text.index(ssl.PEM_HEADER) : text.index(end) + len(end)]


def _of_a_server(role):
    priced = {f"{role}.endpoint.prices": _PRICES}
    edits = {
        "name": "other",
        "engine": "openai",
        "endpoint.url": lambda world: world.server.origin + "/other/v1",
        "endpoint.apiKeySecretRef": _SECRET,
        "endpoint.timeoutSeconds": 60,
        "endpoint.headers": {"X-Deployment": "canary"},
        "endpoint.headersFromEnv": {"X-Deployment": "DO_NOT_TRACK"},
        "endpoint.caBundle": _certificate,
        "endpoint.tokenBudget": 10**6,
        "endpoint.api": "chat",
        "tokenSecretRef": _SECRET,
        "chatTemplate": False,
        "chatTemplateArgs": {"style": "brief"},
        "chatTemplateUri": file("chat.jinja", "{% for m in messages %}{{ m.content }}|{% endfor %}"),
        "maxModelLen": 4096,
        "engineArgs": {"reasoning_effort": "low"},
        "reuse": "execution",
        "tokenizer": lambda world: models.tiny(world.folder / "tokenizer"),
    }
    caps = {"maxCost": To(9, beside=priced), "sharedCap.maxCost": To(8, beside=priced)}
    caps |= {"sharedCap.name": To("other", beside=priced)}
    return {f"{role}.{name}": value for name, value in edits.items()} | (caps if role == "model" else {})


def _in_evaluator(**edits):
    return {f"evaluators.{name.replace('__', '.')}": value for name, value in edits.items()}


_ROWS = [sums(n) for n in ROW_NUMBERS]
_OTHER_SUITE = json.dumps([SUITE[0]])
EDITS = {
    **_of_a_server("model"),
    **_of_a_server("judge"),
    "model.dtype": To("bfloat16", _LOCAL),
    "model.maxModelLen": To(256, _LOCAL),
    "model.adapter": To(
        lambda w: str(training.save_adapter(w.folder / "model", w.folder / "lora", 0)), _LOCAL
    ),
    "model.toolParser": To("hermes", _LOCAL),
    "judge.generation.maxTokens": 100,
    "judge.generation.stop": ["END"],
    "storage.endpointUrl": "http://127.0.0.1:9",
    "storage.secretRef": {"name": "a"},
    "storage.caBundle": _certificate,
    "resources": {"limits": {"cpu": "1"}},
    "pod": {"serviceAccountName": "other"},
    "stages": {"infer": {"image": "other"}},
    "queue": {"name": "other"},
    "nodes": To(2, _LOCAL),
    **_in_evaluator(
        suite=To(file("other/house.yaml", _OTHER_SUITE.replace("rows.jsonl", "../rows.jsonl")), "suite"),
        evalType=To("key2_q_ma", beside={"evaluators.dataset.keys": {"targets": "target"}}),
        metrics=["exact_match", "token_f1"],
        classes=To(["up", "down", "level"], "key3_q_choices_a"),
        answerPattern="0",
        useSemanticJudge=To(True, "judged", {"evaluators.evalType": "key2_qa", "evaluators.metrics": []}),
        rubric=To("It is short.", "judged"),
        groupBy="topic",
        clusterBy="topic",
        overall__designEffect=2,
        prompt__fewShot__count=2,
        overall__metrics=["exact_match"],
        overall__groups=To({"a": 0.1, "b": 0.2}, beside={"evaluators.groupBy": "topic"}),
        lmEval__includePath=lambda world: str(world.folder),
        lmEval__numFewshot=2,
        lmEval__applyChatTemplate=True,
        lmEval__genKwargs={"max_gen_toks": 30},
        lmEval__metadata={"note": 1},
        inspect__task=lambda world: (
            file("tasks/copy.py", world.kind.files["tasks/task.py"])(world) + "@contract"
        ),
        inspect__args={"hint": "Add."},
        inspect__config={"system_message": "Be kind."},
        dataset__uri=file("other.jsonl", lines(sums, start=3)),
        dataset__keys={"question": "other"},
        dataset__derive={"target": "7"},
        dataset__labels=file("labels.jsonl", lines(lambda n: {"level": n})),
        dataset__predictions=To(
            file("replies.jsonl", lines(lambda n: {"reply": "101"})),
            beside={"evaluators.dataset.keys": {"prediction": "reply"}, "evaluators.prompt": {}},
        ),
        dataset__files=To(lambda w: str(Path(file("more/table.csv", "x\n9\n")(w)).parent), "data_analysis"),
        dataset__limit=8,
        dataset__sample__count=9,
        dataset__split=To("test", beside={"evaluators.dataset.uri": _splits}),
        dataset__columns=To(["question", "target"], beside=_table(header=False) | {"evaluators.prompt": {}}),
        dataset__encoding=To("cp1250", beside=_table(encoding="cp1250")),
        dataset__delimiter=To("|", beside=_table("|")),
        dataset__quoted=To(False, beside=_table()),
        dataset__sheet=To("second", beside={"evaluators.dataset.uri": _sheets}),
        dataset__rowsPath=To(
            "b", beside={"evaluators.dataset.uri": file("rows.json", json.dumps({"a": [{}], "b": _ROWS}))}
        ),
        dataset__labelFormat=To("index0", "key3_q_choices_a"),
        prompt__template="Tell me {{ question }}",
        prompt__systemSeparator=To(
            "\n", beside={"evaluators.prompt.system": "Be exact.", "model.chatTemplate": False}
        ),
        prompt__choiceDelimiter=To(" - ", "likeliest choice"),
        prompt__fewShot__uri=file("other-shots.jsonl", lines(sums, 2, 60)),
        prompt__fewShot__matchOn="topic",
        prompt__fewShot__answerSeparator=To(": ", beside={"model.chatTemplate": False}),
        generation__maxTokens=100,
        generation__stop=["0"],
        codeExecution__device="sandbox",
        agent__reformat=To(True, beside={"judge": lambda world: world.served("judge")}),
        arena__anchor="x",
        arena__maxBattles=3,
    ),
}

_OTHER_TASK = "it names another task, which is no edit of this one"
REFUSED = {
    "evaluators.benchmark": _OTHER_TASK,
    "evaluators.lmEval.task": _OTHER_TASK,
    "evaluators.arena.collect": _OTHER_TASK,
    "evaluators.arena.entrants": _OTHER_TASK,
    "evaluators.mirror": "only the hub's data has one",
    "judge.generation.samples": "a judge gives one verdict",
    "model.baseConfig": "tests/models/test_raw_checkpoints.py converts checkpoints",
    "model.quantization": "it needs vLLM on a GPU",
    **{
        f"judge.{name}": "not on an endpoint"
        for name in ("adapter", "baseConfig", "quantization", "toolParser")
    },
    **{f"{role}.endpoint.batch": "this server has no batch API" for role in ("model", "judge")},
}
"""Fields for which the contract has no second value that runs."""


def _section(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section, get_args(annotation))), None)


def _leaves(model, start=""):
    for each in model.model_fields.values():
        inner = _section(each.annotation)
        if inner and each.alias not in _WHOLE:
            yield from _leaves(inner, f"{start}{each.alias}.")
        else:
            yield start + each.alias, each


FIELDS = {path: each for path, each in _leaves(EvalRunSpec) if path.partition(".")[0] not in NO_INPUTS}


def _another(annotation, default):
    if get_origin(annotation) is Literal:
        return next(each for each in get_args(annotation) if each != default)
    if annotation is bool:
        return not default
    if annotation is int:
        return default + 1 if isinstance(default, int) else 700
    if annotation is float:
        return (
            0.5 if default != 0.5 and not (isinstance(default, int | float) and default > 1) else default * 2
        )
    if annotation is str:
        return "edited"
    inner = get_args(annotation)
    if get_origin(annotation) in (list, dict):
        return [_another(inner[0], None)] if len(inner) == 1 else {"edited": 1}
    return _another(inner[0], default)


def edit_of(path):
    edit = EDITS.get(path, ...)
    if edit is ...:
        edit = _another(FIELDS[path].annotation, FIELDS[path].default)
    return edit if isinstance(edit, To) else To(edit)


def home_of(path):
    """The kind on which the field is sure to be tried."""
    by_section = (kind for start, kind in _KIND_OF_SECTION.items() if path.startswith(start))
    return edit_of(path).kind or next(by_section, USUAL_KIND)


def edited(spec, path, world):
    spec, edit = copy.deepcopy(spec), edit_of(path)
    for place, value in [*edit.beside.items(), (path, edit.value)]:
        *sections, name = place.split(".")
        fields = spec
        for section in sections:
            fields = fields.setdefault(section, dict(_FIRST_FIELDS.get(section, {})))
            fields = fields[0] if isinstance(fields, list) else fields
        fields[name] = value(world) if callable(value) else copy.deepcopy(value)
    return spec
