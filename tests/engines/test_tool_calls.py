"""Tool calls from the engines that load weights, read by transformers' and vLLM's own parsers."""

import dataclasses
import json

import pytest

from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Generated, GenerationRequest
from evalrun.engines.tool_parsers import ToolCallReader
from evalrun.engines.vocabulary import Vocabulary
from evalrun.models.chat_template import ChatTemplate
from evalrun.tasks.prompts import tools as tool_prompts
from tests.support import families, models

SCHEMA = {"type": "object", "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Rain?", "parameters": SCHEMA}}]
ARGUMENTS = {"zip": "10115", "days": 2}
JSON_CALL = f"<tool_call>\n{json.dumps({'name': 'weather', 'arguments': ARGUMENTS})}\n</tool_call>"
XML_CALL = (
    "<tool_call>\n<function=weather>\n<parameter=zip>\n10115\n</parameter>\n<parameter=days>\n2\n"
    "</parameter>\n</function>\n</tool_call>"
)
QUESTION = "Will it rain?"


def read(tmp_path, family, written, template=None, prompt="", tools=TOOLS, **fields):
    family = families.FAMILIES[family]
    special = f'{family.special} <tool_call> </tool_call> <|tool_call> <tool_call|> <|"|>'
    family = dataclasses.replace(family, template=template or family.template, special=special)
    tokenizer = families._bpe(family, [])
    tokenizer.save_pretrained(tmp_path)
    vocabulary = Vocabulary(tokenizer, tokenizer.convert_tokens_to_ids(family.ends.split()), len(tokenizer))
    example = tool_prompts.call_format(
        ChatTemplate(text=tokenizer.chat_template, variables={"bos_token": ""})
    )
    request = GenerationRequest(prompt, 99, tools=tuple(tools), tool_format=example, **fields)
    tokens = tokenizer.encode(written + family.turn_end, add_special_tokens=False)
    reader = ToolCallReader(models.config(tmp_path), vocabulary)
    reply = reader.read(request, tokens, Generated(vocabulary.decode(tokens)))
    return reply.text, [json.loads(call["function"]["arguments"]) for call in reply.tool_calls]


@pytest.mark.parametrize(
    ("family", "template", "written"),
    [
        ("qwen2.5", None, JSON_CALL),
        ("qwen3", "qwen3_coder", XML_CALL),
        ("gemma4", None, '<|tool_call>call:weather{days:2,zip:<|"|>10115<|"|>}<tool_call|>'),
        ("gemma3", None, JSON_CALL),
    ],
)
def test_the_parser_follows_from_the_chat_template(tmp_path, family, template, written):
    assert read(tmp_path, family, f"Let me look.{written}{written}", template) == (
        "Let me look.",
        [ARGUMENTS] * 2,
    )


def test_values_in_tags_have_their_schemas_types_and_keep_their_white_space(tmp_path):
    values = {"place": {"zip": "1"}, "code": "    return 1\n", "level": 2, "zip": "10115", "tags": ["a"]}
    properties = {
        "place": {"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}]},
        "code": {"type": "string"},
        "level": {"enum": [1, 2]},
        "zip": {"$ref": "#/$defs/Zip"},
        "tags": {"allOf": [{"$ref": "#/$defs/Tags"}]},
    }
    tags = {"anyOf": [{"$ref": "#/$defs/Tags"}, {"type": "array"}]}
    schema = {"properties": properties, "$defs": {"Place": SCHEMA, "Zip": {"type": "string"}, "Tags": tags}}
    tools = [{"type": "function", "function": {"name": "edit", "parameters": schema}}]
    written = "".join(
        f"<parameter={name}>\n{value if isinstance(value, str) else json.dumps(value)}\n</parameter>\n"
        for name, value in values.items()
    )
    written = f"<tool_call>\n<function=edit>\n{written}</function>\n</tool_call>"
    assert read(tmp_path, "qwen3", written, "qwen3_coder", tools=tools)[1] == [values]


def test_a_call_in_a_thought_is_none(tmp_path):
    assert read(tmp_path, "qwen3", f"<think>{JSON_CALL}</think>\n\nNo.")[1] == []
    assert read(tmp_path, "qwen3", JSON_CALL, prompt="<|im_start|>assistant\n<think>\n")[1] == []


def test_a_json_argument_keeps_its_wrong_type(tmp_path):
    assert read(tmp_path, "qwen2.5", JSON_CALL.replace("2}", '"2"}'))[1] == [ARGUMENTS | {"days": "2"}]


def test_a_broken_call_stays_text_with_its_markers(tmp_path):
    broken = JSON_CALL.replace("}}", "")
    assert read(tmp_path, "qwen2.5", broken) == (broken, [])


def test_a_format_that_no_installed_parser_reads_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"writes as .*\"parameters\".*vLLM knows more formats"):
        read(tmp_path, "llama3", "Hello.")
    with pytest.raises(InvalidInput, match=r"model.toolParser needs vllm. Run `pip install"):
        read(tmp_path, "llama3", "Hello.", tool_parser="llama3_json")


def taught(folder, name, answer, monkeypatch):
    """It gives this answer only after the prompt that transformers renders with the tools."""
    turns = [{"role": "user", "content": QUESTION}]
    monkeypatch.setattr(
        families,
        "chat",
        lambda tokenizer, _: tokenizer.apply_chat_template(
            turns, TOOLS, tokenize=False, add_generation_prompt=True
        ),
    )
    return families.build(name, folder, [QUESTION], answer=answer)


def rows(count):
    call = {"name": "weather", "arguments": ARGUMENTS}
    return [{"question": QUESTION, "tools": TOOLS, "calls": calls} for calls in ([call] * count, [])]


@pytest.mark.model
def test_a_thinking_model_makes_parallel_calls_on_torch(bench, tmp_path, monkeypatch, infer_here):
    model = taught(tmp_path / "model", "qwen3", f"{JSON_CALL}\n{JSON_CALL}", monkeypatch)
    outcome = bench.run(bench.evaluator("tool_call", rows(2)), model={"name": model})
    assert outcome.column("eval_score") == [1, 0]
    assert outcome.column("eval_reasoning")[0] == "Maybe 63.\n\nNo."
    assert "tool" not in str(outcome.result["warnings"])


@pytest.mark.model
@pytest.mark.parametrize("engine_name", [pytest.param("vllm", marks=pytest.mark.vllm)], indirect=True)
def test_vllm_reads_llamas_format_with_its_own_parser(bench, tmp_path, monkeypatch, engine_name):
    llama = dataclasses.replace(families.FAMILIES["llama3"], added="<|python_tag|>")
    monkeypatch.setitem(families.FAMILIES, "llama3", llama)
    answer = json.dumps({"name": "weather", "parameters": ARGUMENTS})
    model = {"name": taught(tmp_path / "model", "llama3", answer, monkeypatch), "engine": engine_name}
    assert bench.run(bench.evaluator("tool_call", rows(1)), model=model).column("eval_score") == [1, 0]
    misspelt = bench.run(bench.evaluator("tool_call", rows(1)), model=model | {"toolParser": "lama3_json"})
    assert "It has llama3_json" in misspelt.refusal()
