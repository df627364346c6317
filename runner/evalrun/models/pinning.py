"""Settling everything about a model that can change a response, and the key that stands for it."""

import json
import re
import shlex
from contextlib import suppress
from typing import Literal, Self

from evalrun import engines
from evalrun.core import thinking_markers
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.engines.base import EngineConfig
from evalrun.engines.description import Description
from evalrun.engines.vocabulary import SpecialTokens
from evalrun.models import configs, raw, sources, tokenizer_files
from evalrun.models.chat_template import GREETING, ChatTemplate
from evalrun.models.configs import Settings
from evalrun.models.sources import ModelFiles
from evalrun.models.tokenizer_files import TokenizerFiles
from evalrun.storage import Storage, uris
from evalrun_api.base import Record
from evalrun_api.model import EngineKind, Model

_UNTUNED = (
    "The model looks like a base model, since it does not end its turn as its chat template does, so it is "
    "asked in plain text. Set chatTemplate: true if it was tuned for chat, or false to keep this."
)
_TUNED_NAME = re.compile(r"(?i)(?:^|[-_. ])(?:instruct|it|chat|sft|dpo)(?:$|[-_. ])")
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit


class PinnedModel(Record):
    key: str
    """Names the model's folder in the cache. The chat template is covered by the requests that it wrote."""
    engine: EngineKind
    dtype: str
    window: int | None
    weights: ModelFiles | None
    adapter: ModelFiles | None = None
    raw: ModelFiles | None = None
    """A trainer's checkpoint. Until prepare has converted it, `weights` holds only its base's settings."""
    tokenizer: ModelFiles | None
    template: ChatTemplate | None
    sends_messages: bool
    """The endpoint applies a chat template of its own to what is generated."""
    thinks: bool = False
    """It is asked in chat form, and has markers for thinking."""
    has_thinking_switch: bool = False
    """With enable_thinking: false its template writes an empty thought, so it can answer after one."""
    looks_untuned: bool = False
    """It has a chat template, and yet seems to be a base model. Never set if the spec chose the form."""
    unused_template: ChatTemplate | None = None
    """That template, for a task that asks for chat form."""
    decodes_otherwise: bool = False
    """Version 1 of the decoding rules mistook some of its special tokens."""
    has_other_markers: bool = False
    """Its thinking markers are not only <think>, the one that version 1 kept stop texts out of."""
    rope_switch: int | None = None
    tool_parser: str = ""

    @property
    def engine_description(self) -> Description:
        return engines.describe(self.engine)

    @property
    def prompt_form(self) -> Literal["chat", "plain"]:
        return "chat" if self.template or self.sends_messages else "plain"

    def in_chat_form(self) -> Self:
        """For a task that needs or is told to use the chat template, even of a base model."""
        return self.model_copy(update={"template": self.template or self.unused_template})

    @property
    def warnings(self) -> list[str]:
        return [_UNTUNED] * self.looks_untuned


def pin(
    storage: Storage, model: Model, execution_id: str, *, gpus: int, given: ModelFiles | None = None
) -> PinnedModel:
    """`given` holds the configs and the tokenizer of a model in memory."""
    engine = engines.choose(model, gpus)
    trusted = model.trust_remote_code
    if checkpoint := raw.find(storage, model):
        given = raw.base(storage, model)
    weights, adapter = (given, None) if given or engine.is_remote else _weights_and_adapter(storage, model)
    tokenizer = adapter if adapter and "tokenizer.json" in adapter.files else weights
    if model.tokenizer:
        tokenizer = sources.pin(storage, model.tokenizer, None, trusted=trusted, weights=False)
    outer, generation = (
        sources.read_settings(storage, weights, name) if weights else {}
        for name in ("config.json", "generation_config.json")
    )
    config = configs.text_settings(outer)
    dtype, window = configs.dtype(model, config, gpus), configs.window(model, config)
    files = TokenizerFiles(storage, tokenizer) if tokenizer else None
    template = tokenizer_files.template(storage, model, files)
    end_ids = files.end_ids(outer, config, generation) if files else set()
    unused = (
        template if files and template and _looks_untuned(model, template, files.tokens, end_ids) else None
    )
    template = None if unused else template
    engine.check_model(model)
    if adapter:
        _check_adapter(storage, engine, model, adapter, config)
    identity = {
        "engine": engine.name,
        "weights": weights and weights.identity,
        **({"raw": checkpoint.identity} if checkpoint else {}),
        "adapter": adapter and adapter.identity,
        "tokenizer": tokenizer and tokenizer.identity,
        "dtype": dtype,
        **({"arithmetic": 2} if dtype in engine.corrected_dtypes else {}),
        "window": window,
        "quantization": model.quantization,
        "remoteCode": trusted,
        "execution": None if outlives_execution(model) else execution_id,
        **engine.identity(model, bool(window and configs.rope_follows_length(config, window))),
    }
    return PinnedModel(
        key=digest(identity),
        engine=engine.name,
        dtype=dtype,
        window=window,
        weights=weights,
        adapter=adapter,
        raw=checkpoint,
        tokenizer=tokenizer,
        template=template,
        sends_messages=engine.is_remote and template is None and model.chat_template is not False,
        rope_switch=configs.rope_switch(config),
        tool_parser=model.tool_parser or "",
        looks_untuned=unused is not None,
        unused_template=unused,
        **_traits(model, files, template, end_ids),
    )


def _weights_and_adapter(storage: Storage, model: Model) -> tuple[ModelFiles, ModelFiles | None]:
    def pinned(name: str, revision: str | None) -> ModelFiles:
        return sources.pin(storage, name, revision, trusted=model.trust_remote_code, weights=True)

    named = pinned(model.name, model.revision)
    if sources.ADAPTER_SETTINGS in named.files:
        settings = sources.read_settings(storage, named, sources.ADAPTER_SETTINGS)
        if model.adapter or not settings.get("base_model_name_or_path"):
            raise InvalidInput(
                f"{model.name} is an adapter. Put it in adapter, and its base in name.", "BadModel"
            )
        return pinned(settings["base_model_name_or_path"], settings.get("revision")), named
    adapter = pinned(model.adapter, None) if model.adapter else None
    if adapter and sources.ADAPTER_SETTINGS not in adapter.files:
        raise InvalidInput(
            f"{model.adapter} is no adapter: it has no {sources.ADAPTER_SETTINGS}.", "BadModel"
        )
    return named, adapter


def outlives_execution(model: Model) -> bool:
    if model.reuse:
        return model.reuse == "always"
    return model.endpoint is None or model.revision is not None


def _traits(
    model: Model, files: TokenizerFiles | None, template: ChatTemplate | None, end_ids: set[int]
) -> dict[str, bool]:
    tokens = files.tokens if files else SpecialTokens(set(), {})
    markers = thinking_markers.named_in(" ".join([template.text if template else "", *tokens.thinking]))
    # Qwen's models that do not think have the tokens too, so <think> counts only in the template.
    other_markers = markers - {thinking_markers.THINK}
    has_markers = template and (other_markers or any(thinking_markers.find(template.text)))
    return {
        "thinks": bool(template and has_markers and not _forbids_thinking(template)),
        # A server ends a reply by itself.
        "decodes_otherwise": tokens.differ_from_version_1(
            {*tokens.special.values()} if model.endpoint else end_ids
        ),
        "has_thinking_switch": bool(template and _forbids_thinking(_without_thinking(template))),
        "has_other_markers": bool(other_markers),
    }


def _without_thinking(template: ChatTemplate) -> ChatTemplate:
    return ChatTemplate(text=template.text, variables=template.variables | {"enable_thinking": False})


def _forbids_thinking(template: ChatTemplate) -> bool:
    """As with enable_thinking: false. A template that refuses a greeting is reported with the rows."""
    with suppress(InvalidRow):
        return thinking_markers.ends_closed(template.render(GREETING))
    return False


def _looks_untuned(model: Model, template: ChatTemplate, tokens: SpecialTokens, end_ids: set[int]) -> bool:
    """A base model that ships its chat sibling's template does not count that one's end of turn as EOS."""
    is_chosen = model.chat_template or model.chat_template_uri or model.chat_template_args or model.endpoint
    if is_chosen or _TUNED_NAME.search(model.name.rstrip("/").rpartition("/")[2]):
        return False
    _, after = template.around_answer(GREETING) or ("", "")
    if "<end_of_turn>" in after:  # Gemma's base models ship no template, and tuned ones may lack this EOS
        return False
    closing = {id_ for text, id_ in tokens.special.items() if text in after}
    return bool(closing and end_ids) and closing.isdisjoint(end_ids)


def engine_config(
    storage: Storage, model: Model, pinned: PinnedModel, gpus: int = 0, api_key: str | None = None
) -> EngineConfig:
    """Fetches the pinned files."""
    wanted = (pinned.weights, pinned.tokenizer, pinned.adapter) if pinned.weights else (None,) * 3
    weights, tokenizer, adapter = (sources.fetch(storage, each) if each else "" for each in wanted)
    return EngineConfig(model, weights, tokenizer, adapter, pinned.dtype, pinned.window, gpus, api_key)


def _check_adapter(
    storage: Storage, engine: Description, model: Model, adapter: ModelFiles, config: Settings
) -> None:
    """Which of a model's weights a LoRA adapter changes, read from the header of its file."""
    if not engine.adapter_obstacle:
        return
    if obstacle := engine.adapter_obstacle(
        _shapes(storage, uris.join(adapter.uri, _ADAPTER_WEIGHTS)), config
    ):
        names = [model.adapter, "--base", model.name] if model.adapter else [model.name]
        command = shlex.join(["evalrun", "merge", *names, "--output", "merged"])
        raise InvalidInput(
            f"{engine.title} cannot apply the adapter {model.adapter or model.name}, since it {obstacle}. "
            f"Run `{command}` and evaluate that folder, or set engine: torch.",
            "AdapterUnsupported",
        )


def _shapes(storage: Storage, uri: str) -> dict[str, list[int]]:
    """None from a damaged file, which the engine reports as it loads."""
    length = int.from_bytes(storage.read(uri, 8), "little")
    try:
        header = json.loads(storage.read(uri, 8 + min(length, _MOST_HEADER_BYTES))[8:])
        return {name: entry["shape"] for name, entry in header.items() if name != "__metadata__"}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
