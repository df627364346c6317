"""What a model is sent, seen at a scripted endpoint."""

import pytest

from tests.support.endpoint import ScriptedEndpoint, chat, completion
from tests.support.runs import served

ROW = {"question": "2 + 2?", "target": "4"}
SHOTS = [
    {"question": "1 + 1?", "target": "2", "topic": "a"},
    {"question": "3 + 3?", "target": "6", "topic": "b"},
]


@pytest.fixture
def sent(bench):
    def send(eval_type, row, model=None, reply=None, **fields):
        with ScriptedEndpoint(
            lambda r: reply or (chat if "messages" in r.body else completion)("4")
        ) as server:
            run = bench.run(
                bench.evaluator(eval_type, [row], **fields), model=served(server, **(model or {}))
            )
        assert run.code == 0, run.err
        [request] = [each for each in server.requests if each.text != "Say hello."]
        send.run = run
        return request.body.get("prompt") or [
            (turn["role"], turn["content"]) for turn in request.body["messages"]
        ]

    return send


def test_without_a_chat_template_examples_are_joined_by_blank_lines(bench, sent):
    prompt = {
        "template": "Q: {{ question }}\nA:",
        "system": "Add.",
        "fewShot": {"uri": bench.rows(SHOTS), "count": 2},
    }
    text = sent("key2_qa", ROW, {"chatTemplate": False}, prompt=prompt)
    assert text == "Add.\n\nQ: 1 + 1?\nA: 2\n\nQ: 3 + 3?\nA: 6\n\nQ: 2 + 2?\nA:"
    assert sent.run.column("generated_ans") == ["4"]


def test_in_a_chat_matching_examples_are_turns(bench, sent):
    few_shot = {
        "uri": bench.rows(SHOTS),
        "count": 1,
        "matchOn": "topic",
        "answerTemplate": "It is {{ target }}.",
    }
    turns = sent(
        "key2_qa",
        ROW | {"topic": "b"},
        prompt={"template": "{{ question }}", "system": "On {{ topic }}.", "fewShot": few_shot},
    )
    assert turns == [("system", "On b."), ("user", "3 + 3?"), ("assistant", "It is 6."), ("user", "2 + 2?")]


def test_the_default_prompt_shows_context_and_choices_and_renders_neither_again(sent):
    row = {"context": ["{{ 7 * 7 }}", "two"], "question": "Which?", "choices": ["{% x %}", "b"], "label": 0}
    [(_, text)] = sent("key3_q_choices_a", row, metrics=["letter_acc"])
    assert text.startswith("Context: {{ 7 * 7 }}\ntwo\n\nQuestion: Which?\nA. {% x %}\nB. b\n")


def test_a_conversation_goes_as_it_is(sent):
    turns = [("system", "Be brief."), ("user", "Take 2."), ("assistant", "Done."), ("user", "Double it.")]
    row = {"messages": [{"role": role, "content": content} for role, content in turns], "target": "4"}
    assert sent("key2_qa", row) == turns


def test_a_template_file_and_its_arguments_shape_the_prompt(bench, sent):
    template = "{{ strftime_now('%Y') }} {{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}"
    (bench.folder / "chat.jinja").write_text(template)
    model = {"chatTemplateUri": "chat.jinja", "chatTemplateArgs": {"enable_thinking": True}}
    text = sent(
        "key2_qa", ROW, model, completion("perhaps 4", "length"), prompt={"template": "{{ question }}"}
    )
    assert text == "2025 2 + 2?<think>"
    assert (sent.run.values, sent.run.result["truncated"]) == ({"math_verify": 0}, 1)


def test_thinking_in_a_field_of_its_own_is_kept_and_not_scored(sent):
    sent("key2_qa", ROW, reply=chat("5", reasoning_content="The answer is 4."))
    assert (sent.run.column("eval_score"), sent.run.column("eval_reasoning")) == ([0], ["The answer is 4."])


@pytest.mark.parametrize("text", ["First take 2 and 4", "The answer is 4.\nNext, we"])
def test_a_reply_that_was_cut_off_earns_nothing(sent, text):
    sent("key2_qa", ROW, reply=chat(text, "length"))
    assert (sent.run.column("eval_score"), sent.run.result["truncated"]) == ([0], 1)
