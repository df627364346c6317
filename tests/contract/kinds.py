"""Every kind of task, each as a small evaluator with the files and the code that it reads."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tests.contract.models import Said
from tests.support import analyst

ROWS = 12
ROW_NUMBERS = range(ROWS)


@dataclass(frozen=True)
class Edit:
    """One change of a file. `is_scoring` if the same replies then get other scores."""

    file: str
    old: str
    new: str
    is_scoring: bool = False


@dataclass(frozen=True)
class Kind:
    name: str
    evaluator: dict
    files: dict[str, str]
    says: Callable | None = None
    """Given a row's number, whether to be right, and the messages. None where nothing is generated."""
    edits: dict[str, Edit] = field(default_factory=dict)
    model: Literal["endpoint", "function", "memory", "folder"] | None = "endpoint"
    is_judged: bool = False
    gated: tuple[str, str] | None = None
    """Evaluator and metric. Default: the first of each."""


def lines(make, count=ROWS, start=0):
    rows = (
        {"id": n, "topic": "ab"[n % 2], "other": f"Again Q{n}?", **make(n)}
        for n in range(start, start + count)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def own(
    eval_type, make, says=None, name=None, files=None, edits=None, model="endpoint", is_judged=False, **fields
):
    return Kind(
        name or eval_type,
        {"label": "task", "evalType": eval_type, "dataset": {"uri": "rows.jsonl"}, **fields},
        {"rows.jsonl": lines(make), "shots.jsonl": lines(make, 2, 50), **(files or {})},
        says,
        {"a question": Edit("rows.jsonl", "Q3?", "Q3!"), **(edits or {})},
        model,
        is_judged,
    )


def sums(n):
    return {"question": f"Q{n}?", "target": str(100 + n)}


def number(n, is_right, messages):
    return Said(str(100 + n if is_right else 7))


def choices(n):
    return {"question": f"Q{n}?", "choices": ["red", "green", "blue"]}


def either(right, wrong):
    return lambda n, is_right, messages: Said(right if is_right else wrong)


def analysing(n, is_right, messages):
    if messages[-1]["content"].startswith("Observation"):
        return Said(f"Final Answer: @total[{messages[-1]['content'].split()[-1] if is_right else 7}]")
    return Said(analyst.action("print(sum(int(x) for x in open('table.csv').read().split()[1:]))"))


def looking_up(n, is_right, messages):
    if messages[-1]["role"] != "tool":
        return Said(call=("base", {}))
    return Said(str(int(messages[-1]["content"]) + n if is_right else 7))


LAMP = [{"name": "lamp", "parameters": {"type": "object", "properties": {"room": {"type": "integer"}}}}]
GOLD = Edit("rows.jsonl", '"103"', '"7"')
SHOTS = {"prompt": {"fewShot": {"uri": "shots.jsonl", "count": 1}}}

METRIC = """
from contract_helper import worth


def share(answer, row):
    return 1.0 * worth(answer == row["target"])
"""
HELPER = "def worth(is_right):\n    return 1 if is_right else 0\n"

LM_EVAL_TASK = """
task: contract
dataset_path: json
dataset_kwargs: {data_files: {test: rows.jsonl, train: shots.jsonl}}
test_split: test
fewshot_split: train
num_fewshot: 1
output_type: generate_until
description: "Answer it. "
doc_to_text: !function utils.text
doc_to_target: target
generation_kwargs: {until: ["END"], max_gen_toks: 20}
filter_list: [{name: none, filter: [{function: regex, regex_pattern: "[0-9]+"}, {function: take_first}]}]
process_results: !function utils.results
metric_list: [{metric: acc, aggregation: mean, higher_is_better: true}]
"""
LM_EVAL_UTILS = """
def text(doc):
    return "Ask " + doc["question"]


def worth(is_right):
    return 1 if is_right else 0


def results(doc, replies):
    return {"acc": worth(replies[0] == doc["target"])}
"""
INSPECT_TASK = '''
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import Score, accuracy, scorer, stderr
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool

HERE = Path(__file__).parent


@tool
def base():
    async def execute():
        """Gives the number to count from."""
        return (HERE / "base.txt").read_text()

    return execute


@scorer(metrics=[accuracy(), stderr()])
def equal():
    async def score(state, target):
        accepted = [target.text, (HERE / "accepted.txt").read_text()]
        return Score(value=1 if state.output.completion in accepted else 0)

    return score


@task
def contract(hint="Count."):
    rows = json_dataset(str(HERE / "rows.jsonl"), FieldSpec(input="question", metadata=["topic", "other"]))
    steps = [system_message(str(HERE / "system.txt")), system_message(hint), use_tools(base()), generate()]
    return Task(rows, solver=steps, scorer=equal())
'''
SUITE = [
    {"label": "first", "evalType": "key2_qa", "metrics": ["exact_match"], "dataset": {"uri": "rows.jsonl"}},
    {"label": "second", "evalType": "key2_qa", "metrics": ["token_f1"], "dataset": {"uri": "rows.jsonl"}},
]
SUITE[1] |= {"prompt": {"template": "Tell me {{ question }}"}, "weight": 1}

KINDS = [
    own("key1_text_score", lambda n: {"text": f"This is Q{n}? It has words."}),
    own(
        "key2_qa",
        sums,
        number,
        edits={"a gold": GOLD, "an example": Edit("shots.jsonl", "Q50?", "Q50!")},
        metrics=["exact_match"],
        **SHOTS,
    ),
    own("key2_q_ma", lambda n: {"question": f"Q{n}?", "targets": [str(100 + n), "all"]}, number),
    own("key3_q_choices_a", lambda n: choices(n) | {"label": 0}, either("A", "B"), metrics=["letter_acc"]),
    own("key3_q_choices_a", lambda n: choices(n) | {"label": n % 3}, name="likeliest choice"),
    own(
        "key3_q_choices_as",
        lambda n: choices(n) | {"labels": [0, 2]},
        either("A, C", "B"),
        metrics=["set_f1", "micro_f1"],
    ),
    own("key3_q_a_rejected", lambda n: {"question": f"Q{n}?", "better": "yes", "rejected": "no"}),
    own(
        "freeform",
        lambda n: {"question": f"Q{n}?", "schema": {"multipleOf": 0.5, "type": "number"}},
        either("1.5", "1.25"),
        metrics=["json_schema"],
    ),
    own(
        "freeform",
        lambda n: {"question": [f"Q{n}?", f"And Q{n}, then?"], "keywords": ["yes"]},
        either("yes", "no"),
        name="dialogue",
    ),
    own(
        "freeform",
        sums,
        number,
        name="judged",
        is_judged=True,
        metrics=["rubric_judge"],
        rubric="It is right.",
    ),
    own(
        "code",
        lambda n: {"question": f"Write f for Q{n}?", "tests": "assert f() == 1"},
        either("```python\ndef f():\n    return 1\n```", "```python\ndef f():\n    return 2\n```"),
        edits={"the tests": Edit("rows.jsonl", "== 1", "== 2")},
    ),
    own(
        "tool_call",
        lambda n: {
            "question": f"Q{n}?",
            "tools": LAMP,
            "calls": [{"name": "lamp", "arguments": {"room": n}}],
        },
        lambda n, is_right, messages: Said(call=("lamp", {"room": n if is_right else -1})),
    ),
    own(
        "tool_call",
        lambda n: {"question": f"Q{n}?", "tools": LAMP, "calls": []},
        lambda n, is_right, messages: Said("I cannot.") if is_right else Said(call=("lamp", {"room": n})),
        name="no call",
    ),
    own(
        "data_analysis",
        lambda n: {
            "question": f"Q{n}?",
            "file": "table.csv",
            "format": "@total[n]",
            "answers": {"total": "3"},
        },
        analysing,
        files={"table.csv": "x\n1\n2\n"},
        edits={"the table": Edit("table.csv", "2", "5")},
    ),
    own(
        "arena",
        lambda n: {"question": f"Q{n // 2 + 2}?", "model": "xy"[n % 2], "response": f"Reply {n}."},
        model=None,
        is_judged=True,
        edits={"a response": Edit("rows.jsonl", "Reply 3.", "Reply 3!")},
    ),
    own(
        "key2_qa",
        sums,
        number,
        name="own metric",
        files={"contract_metric.py": METRIC, "contract_helper.py": HELPER},
        edits={
            "the metric": Edit("contract_metric.py", "1.0 *", "0.5 *", is_scoring=True),
            "its helper": Edit("contract_helper.py", "else 0", "else 1", is_scoring=True),
        },
        metrics=["contract_metric:share"],
    ),
    Kind(
        "lm_eval",
        {"label": "task", "lmEval": {"task": "contract", "includePath": "tasks"}},
        {
            "tasks/contract.yaml": LM_EVAL_TASK,
            "tasks/utils.py": LM_EVAL_UTILS,
            "tasks/rows.jsonl": lines(sums),
            "tasks/shots.jsonl": lines(sums, 2, 50),
        },
        number,
        {
            "a question": Edit("tasks/rows.jsonl", "Q3?", "Q3!"),
            "the examples": Edit("tasks/shots.jsonl", "?", "!"),
            "the description": Edit("tasks/contract.yaml", "Answer it.", "Answer me."),
            "the token limit": Edit("tasks/contract.yaml", "toks: 20", "toks: 21"),
            "the prompt's code": Edit("tasks/utils.py", "Ask ", "Say "),
            "the filter": Edit("tasks/contract.yaml", "[0-9]+", "[1-9]+", is_scoring=True),
            "the scoring code": Edit("tasks/utils.py", "else 0", "else 1", is_scoring=True),
        },
    ),
    Kind(
        "inspect",
        {"label": "task", "inspect": {"task": "tasks/task.py@contract"}},
        {
            "tasks/task.py": INSPECT_TASK,
            "tasks/rows.jsonl": lines(sums),
            "tasks/system.txt": "Be exact.",
            "tasks/base.txt": "100",
            "tasks/accepted.txt": "8",
        },
        looking_up,
        {
            "a question": Edit("tasks/rows.jsonl", "Q3?", "Q3!"),
            "the system message's file": Edit("tasks/system.txt", "exact", "brief"),
            "the tool's file": Edit("tasks/base.txt", "100", "200"),
            "the scorer's file": Edit("tasks/accepted.txt", "8", "7", is_scoring=True),
            "the scorer": Edit("tasks/task.py", "else 0", "else 1", is_scoring=True),
        },
    ),
    Kind(
        "suite",
        {"suite": "./house.yaml"},
        {"house.yaml": json.dumps(SUITE), "rows.jsonl": lines(sums)},
        number,
        {
            "a question": Edit("rows.jsonl", "Q3?", "Q3!"),
            "a template": Edit("house.yaml", "Tell me", "Show me"),
            "a weight": Edit("house.yaml", '"weight": 1', '"weight": 3'),
            "a pattern": Edit("house.yaml", '"weight": 1', '"answerPattern": "0"', is_scoring=True),
        },
        gated=("house", "overall"),
    ),
    own(
        "key2_qa",
        sums,
        number,
        name="function",
        model="function",
        files={"state.txt": "one"},
        edits={"what it closes over": Edit("state.txt", "one", "two")},
        metrics=["exact_match"],
    ),
    *(
        own(
            "key3_q_choices_a",
            lambda n: choices(n) | {"label": n % 3},
            name=f"model in {where}",
            model=model,
            files={"seed.txt": "1"},
            edits={"the weights": Edit("seed.txt", "1", "2")},
        )
        for where, model in (("memory", "memory"), ("a folder", "folder"))
    ),
]
BY_NAME = {kind.name: kind for kind in KINDS}
