"""A reply ends where the model starts the template again."""

import pytest

from evalrun.core.requests import Generated
from evalrun.tasks.prompts import endings
from evalrun.tasks.rows.row import Row
from tests.support.endpoint import ScriptedEndpoint, chat, completion
from tests.support.runs import served

ROW = {"question": "What is 2 + 2?", "target": "4"}


@pytest.mark.parametrize(
    ("template", "stops"),
    [
        ("Q: {{ question }}\nA:", ["\nQ:"]),
        ("Add them up, please.\n\nSum:\n{{ question }}\nTotal:", ["\nSum:", "\nAdd them up, please."]),
        ("### Instruction\n{{ question }}\n### Response\n", ["\n### Instruction"]),
        ("{% if context %}Text: {{ context }}\n{% endif %}Ask: {{ question }}", ["\nAsk:", "\nText:"]),
        ("{{ context }}\nQ: {{ question }}\nA. {{ a }}\nAnswer:", ["\nQ:"]),
        ("\u95ee\u9898\uff1a{{ question }}\n\u7b54\u6848\uff1a", ["\n\u95ee\u9898\uff1a"]),
        ("{{ question }}\nAnswer:", []),
        ("The {{ thing }} is", []),
        ("- {{ question }}", []),
        ("```python\n{{ question }}", []),
        ("Step: {{ question }}\nStep:", []),
    ],
)
def test_only_a_telling_opening_is_a_stop_text(template, stops):
    assert endings.Restart.of(template).stops == stops


def ended(text, template="Q: {{ question }}\nA:", finish="stop", **fields):
    row = Row("", ROW, restart=endings.Restart.of(template).pattern, **fields)
    reply = endings.ended(Generated(text, finish), row)
    return reply.text, reply.finish


@pytest.mark.parametrize(
    "text",
    [
        "Sure.\nQ: What is 2 + 2?\nA: 4",
        "In other words:\nQ: Two and two?\nA: 4",
        "\nQ: Two and two?\nA: 4",
        "<think>Hm.\nQ: And 1 + 1?\nA: 2</think>4",
        "First 2, then 2 more.\nA: 4",
    ],
)
def test_a_restated_question_and_thinking_end_nothing(text):
    assert ended(text) == (text, "stop")


def test_a_made_up_question_ends_a_reply_that_ran_to_its_limit_but_not_a_filtered_one():
    text = "4\nQ: What is 3 + 3?\nA: 6"
    assert [ended(text, finish=each) for each in ("length", "refusal")] == [("4", "stop"), (text, "refusal")]


@pytest.mark.parametrize(
    ("text", "program"),
    [
        (
            "    return g(x)\n\ndef g(x):\n    return 1\n\ndef test(",
            "    return g(x)\n\ndef g(x):\n    return 1\n",
        ),
        ("```python\ndef f(): pass\n```\nThis is a fun", "```python\ndef f(): pass\n```"),
        ("    x = 1\n    return x +", None),
        ("```python\ndef f():\n    pass\nprint(", None),
    ],
)
def test_a_base_models_program_has_ended_once_something_else_follows_it(text, program):
    expected = (program, "stop") if program else (text, "length")
    assert ended(text, finish="length", is_continued_code=True) == expected
    assert ended(text, finish="length") == (text, "length")


@pytest.mark.parametrize("is_chat", [True, False])
@pytest.mark.parametrize("shots", [0, 1])
@pytest.mark.parametrize("template", ["Problem: {{ question }}\nSolution:", "{{ question }}\nAnswer:", None])
def test_the_answer_to_a_made_up_question_is_not_scored(bench, template, shots, is_chat):
    made_up = (template or "Question: {{ question }}\nAnswer:").replace("{{ question }}", "What is 3 + 4?")
    few_shot = {"uri": bench.rows([{"question": "What is 1 + 1?", "target": "2"}]), "count": shots}
    task = bench.evaluator("key2_qa", [ROW], prompt={"template": template, "fewShot": few_shot})
    with ScriptedEndpoint(lambda _: (chat if is_chat else completion)(f" 4\n\n{made_up} 7")) as server:
        run = bench.run(task, model=served(server, chatTemplate=is_chat))
    assert (run.values, run.column("generated_ans")[0].strip()) == ({"math_verify": 1}, "4")
