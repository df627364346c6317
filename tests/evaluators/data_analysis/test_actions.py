import json

import pytest

from evalrun.evaluators.builtin.data_analysis import actions
from evalrun.evaluators.builtin.data_analysis.actions import Answer
from tests.support.analyst import TOOL, action

CALL = json.dumps({"name": TOOL, "arguments": {"code": "print(1)"}})


@pytest.mark.parametrize(
    "reply",
    [
        action("print(1)"),
        action("print(1)") + "\nObservation: 1\nFinal Answer: 1",
        "My final answer needs this:\n```py\n    print(1)\n```",
        action("print(1)").replace("\n", "\r\n"),
    ],
)
def test_pending_code_runs_before_any_answer(reply):
    assert [code.strip() for code in actions.in_text(reply).codes] == ["print(1)"]


@pytest.mark.parametrize("reply", ["Final Answer: @x[1]", "Thought: done.\n**Final answer:** @x[1]\n"])
def test_the_marker_ends_an_episode(reply):
    assert actions.in_text(reply) == Answer("@x[1]")


@pytest.mark.parametrize("reply", ["", "The final answer is near.", "Final Answer:", action("1")[:-3]])
def test_neither_code_nor_an_answer(reply):
    assert actions.in_text(reply) is None


@pytest.mark.parametrize(
    "reply",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        "<|python_tag|>" + CALL.replace("arguments", "parameters"),
        f"[{CALL}]",
        f"<tool_call><function={TOOL}>\n<parameter=code>\nprint(1)\n</parameter></function></tool_call>",
    ],
)
def test_calls_as_chat_templates_teach_them(reply):
    assert actions.in_calls(reply, []) == actions.RunCode("", ["print(1)"])


@pytest.mark.parametrize("reply", [f"<tool_call>{CALL[:-5]}", CALL.replace(TOOL, "shell")])
def test_a_broken_call_is_no_answer(reply):
    assert actions.in_calls(reply, []) is None
