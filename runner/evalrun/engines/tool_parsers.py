"""Reading tool calls from a local model's reply, with a parser of transformers or of vLLM.

Neither library says which parser fits a model, and `model_type` misleads: Qwen3-Coder writes otherwise
than Qwen3. So the parser is the first that reads back a known call, as the model's chat template wrote it.
"""

import difflib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote

from evalrun.core import extras
from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Generated, GenerationRequest, Message
from evalrun.core.tool_calls import (
    CALL_MARKUP,
    PROBE_ARGUMENTS,
    PROBE_NAME,
    PROBE_TOOL,
    openai_call,
    parsed_arguments,
)
from evalrun.core.warnings import warn
from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig
from evalrun.engines.stop_texts import answer_start, cut_at_stop, opens_thinking
from evalrun.engines.vocabulary import Tokens, Vocabulary

log = logging.getLogger(__name__)

# One model type for each format that transformers knows without a response template.
_TRANSFORMERS_FORMATS = ("qwen2", "qwen3_5", "gemma4")
# Tried before vLLM's other parsers, some of which read several formats loosely.
_COMMON_IN_VLLM = ("hermes", "llama3_json", "mistral", "qwen3_coder", "glm47", "deepseek_v3", "pythonic")
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


@dataclass(frozen=True)
class _Answer:
    text: str
    """What follows the thinking, with its special tokens."""
    end: str
    """The token that ended it, if one did."""
    tokens: Tokens
    """Of the whole reply."""


_Parsed = tuple[str, list[tuple[str, Any]]]
"""The text beside the calls, and each call's name and arguments."""
_Parser = Callable[[_Answer, Sequence[Message]], _Parsed]


class ToolCallReader:
    def __init__(self, config: EngineConfig, vocabulary: Vocabulary) -> None:
        self._config, self._vocabulary = config, vocabulary
        self._parsers: dict[tuple[str, str], _Parser] = {}

    def read(self, request: GenerationRequest, tokens: Tokens, reply: Generated) -> Generated:
        """The reply as an endpoint gives it: calls apart from the text. A broken call stays text."""
        form = request.tool_parser, request.tool_format
        if form not in self._parsers:
            self._parsers[form] = self._named(*form) if request.tool_parser else self._found(form[1])
        thought, answer = self._split(tokens, request.stop, opens_thinking(str(request.prompt)))
        text, calls = _parse(self._parsers[form], answer, list(map(_with_plain_types, request.tools)))
        if not calls:
            is_broken = CALL_MARKUP.search(answer.text)  # its markers may be special tokens, which are hidden
            return replace(reply, text=self._shown(thought) + answer.text) if is_broken else reply
        made = tuple(openai_call(number, *call) for number, call in enumerate(calls))
        if not answer.text:  # gpt-oss calls without closing its thought
            return replace(reply, text=self._shown(text), reasoning=self._shown(thought), tool_calls=made)
        return replace(reply, text=self._shown(thought + text), tool_calls=made)

    def _shown(self, text: str) -> str:
        return self._vocabulary.decode(self._vocabulary.encode([text])[text])

    @cached_property
    def _tokenizer(self) -> Any:
        return checkpoint.read_tokenizer(self._config)

    @property
    def _own_template(self) -> Any:
        return getattr(self._tokenizer, "response_template", None)

    def _split(self, tokens: Tokens, stops: Sequence[str], is_thinking: bool) -> tuple[str, _Answer]:
        """A call in a thought is no call."""
        ends = self._vocabulary.end_ids(stops)
        last = next((at for at, token in enumerate(tokens) if token in ends), len(tokens))
        text, end = (
            self._tokenizer.decode(part, clean_up_tokenization_spaces=False)
            for part in (tokens[:last], tokens[last : last + 1])
        )
        if (cut := cut_at_stop(text, stops, is_thinking)) is not None:
            text = cut
        start = answer_start(text, is_thinking)
        start = len(text) if start is None else start
        return text[:start], _Answer(text[start:], end, tokens[: last + 1])

    def _reads_back(self, parser: _Parser, example: str) -> bool:
        _, answer = self._split(self._tokenizer.encode(example, add_special_tokens=False), (), False)
        before = logging.root.manager.disable
        logging.disable(logging.ERROR)  # vLLM's parsers log a traceback for another format
        try:
            _, calls = _parse(parser, answer, [PROBE_TOOL])
        finally:
            logging.disable(before)
        return [(name, parsed_arguments(given)) for name, given in calls] == [(PROBE_NAME, PROBE_ARGUMENTS)]

    def _found(self, example: str) -> _Parser:
        if not example and self._own_template:
            return partial(self._by_transformers, self._own_template, True)
        for name, parser in self._candidates() if example else ():
            if self._reads_back(parser, example):
                log.info("Tool calls are read by %s.", name)
                return parser
        written = f"writes as {example[:200]!r}" if example else "does not show"
        advice = "Name" if find_spec("vllm") else "vLLM knows more formats: use its engine, or name"
        raise InvalidInput(
            f"No installed parser reads the tool calls of {self._config.model.name}, which its chat template "
            f"{written}. {advice} one of vLLM's parsers "
            "in model.toolParser, or give the tokenizer a response_template.",
            "NoToolParser",
        )

    def _candidates(self) -> Iterator[tuple[str, _Parser]]:
        from transformers.cli.serving.utils import get_response_template

        templates = {"the tokenizer": self._own_template}
        for kind in _TRANSFORMERS_FORMATS:
            # Older releases take the model in place of its config.
            config: Any = SimpleNamespace(model_type=kind, config=SimpleNamespace(model_type=kind))
            templates[kind] = get_response_template(None, config)
        for source, template in templates.items():
            # Casting would mend a JSON call with "3" for 3, so it is used only where the format needs it.
            for casts in (False, True) if template else ():
                yield f"transformers' template for {source}", partial(self._by_transformers, template, casts)
        for name in _names_in_vllm() if find_spec("vllm") else ():
            yield f"vLLM's parser {name}", partial(_by_vllm, name, self._tokenizer)

    def _by_transformers(self, template: Any, casts: bool, answer: _Answer, tools: Any) -> _Parsed:
        from transformers.utils.chat_parsing import parse_response

        # To another family's template the end token would be text.
        text = answer.text + answer.end if template is self._own_template else answer.text
        message = parse_response(text, _keeping_text(template), prefix="", tools=tools if casts else None)
        functions = [call["function"] for call in message.get("tool_calls", [])]
        return message.get("content", ""), [
            (str(each["name"]), each.get("arguments", {})) for each in functions
        ]

    def _named(self, name: str, example: str) -> _Parser:
        extras.require("vllm", ("vllm",), "model.toolParser", "NoToolParser")
        if name not in (known := _names_in_vllm()):
            near = difflib.get_close_matches(name, known, 3) or known
            message = f"model.toolParser {name} is no parser of the installed vLLM. It has {', '.join(near)}."
            raise InvalidInput(message, "NoToolParser")
        with checkpoint.loading(self._config, f"tool parser {name} with the tokenizer"):
            _vllm_parser(name, self._tokenizer, None)
        parser = partial(_by_vllm, name, self._tokenizer)
        if example and not self._reads_back(parser, example):
            warn(f"model.toolParser {name} does not read a call as the chat template writes it.")
        return parser


def _keeping_text(template: Any) -> Any:
    """Qwen3-Coder's tags put a line break on each side of a value. Further white space is the value's own."""
    if isinstance(template, dict):
        return {name: _keeping_text(part) for name, part in template.items()}
    if isinstance(template, str):
        return template.replace(r"\s*(?P<value>.*?)\s*</parameter>", r"\n?(?P<value>.*?)\n?</parameter>")
    return template


def _parse(parser: _Parser, answer: _Answer, tools: Sequence[Message]) -> _Parsed:
    try:
        return parser(answer, tools)
    except Exception as error:  # the parsers have no one type for a broken call
        log.debug("A reply was not read as a tool call: %r", error)
        return answer.text, []


def _names_in_vllm() -> list[str]:
    from vllm.tool_parsers import ToolParserManager

    known = ToolParserManager.list_registered()
    return list(dict.fromkeys([*(name for name in _COMMON_IN_VLLM if name in known), *sorted(known)]))


def _vllm_parser(name: str, tokenizer: Any, tools: Any) -> Any:
    from vllm.parser import ParserManager

    kind = ParserManager.get_parser(
        tool_parser_name=name, enable_auto_tools=True, is_harmony=name == "openai"
    )
    return kind(tokenizer, tools)


def _by_vllm(name: str, tokenizer: Any, answer: _Answer, tools: Sequence[Message]) -> _Parsed:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    request = ChatCompletionRequest(messages=[], tools=list(tools), tool_choice="auto")
    _, text, calls = _vllm_parser(name, tokenizer, request.tools).parse(
        answer.text, request, enable_auto_tools=True, model_output_token_ids=answer.tokens
    )
    return text or "", [(call.name, call.arguments) for call in calls or []]


def _with_plain_types(tool: Message) -> Message:
    """A tool as the parsers need it. Where a format writes every value as text, they cast it by its
    schema's `type`, and look neither behind $ref and allOf nor at enum and const.
    """
    function = tool.get("function")
    root = function.get("parameters") if isinstance(function, dict) else None
    if not isinstance(function, dict) or not isinstance(root, dict):
        return tool
    properties = {
        name: _typed(schema, root)
        for part in _parts(root, root)
        if isinstance(part.get("properties"), dict)
        for name, schema in part["properties"].items()
    }
    return tool | {"function": function | {"parameters": root | {"properties": properties}}}


def _typed(schema: Any, root: Message) -> Any:
    if not isinstance(schema, dict) or "type" in schema:
        return schema
    names = list(dict.fromkeys(name for part in _parts(schema, root) for name in _own_types(part)))
    return schema | {"type": names[0] if len(names) == 1 else names} if names else schema


def _own_types(schema: Message) -> list[str]:
    if named := schema.get("type"):
        return list(map(str, named if isinstance(named, list) else [named]))
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return [_TYPE_NAMES.get(type(value), "null") for value in values]
    return [name for sign, name in (("properties", "object"), ("items", "array")) if sign in schema]


def _parts(schema: Message, root: Message) -> list[Message]:
    """The schema and all that it is made of, each once, since a $ref may lead in a circle."""
    parts = [schema]
    for part in parts:
        members = (part.get(name) for name in ("allOf", "anyOf", "oneOf"))
        listed = [each for member in members if isinstance(member, list) for each in member]
        for each in (_target(part.get("$ref"), root), *listed):
            if isinstance(each, dict) and not any(each is known for known in parts):
                parts.append(each)
    return parts


def _target(reference: Any, root: Message) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found
