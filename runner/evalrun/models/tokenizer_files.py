"""What prepare reads from a tokenizer's files, without transformers: its template and its special tokens."""

import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from evalrun.core import extras
from evalrun.core.errors import InvalidInput
from evalrun.engines.vocabulary import SpecialTokens
from evalrun.models import chat_template, sources
from evalrun.models.chat_template import ChatTemplate
from evalrun.models.sources import ModelFiles
from evalrun.storage import Storage, uris
from evalrun_api.model import Model

_SETTINGS_FILES = ("special_tokens_map.json", "chat_template.json", "tokenizer_config.json")
_TEKKEN = "tekken.json"
_VOCABULARY = re.compile(r"(tokenizer|tekken|vocab)\.json|vocab\.txt|.+\.(model|tiktoken)")
_WITHOUT_VOCABULARY = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")


@dataclass(frozen=True)
class TokenizerFiles:
    storage: Storage
    source: ModelFiles

    @cached_property
    def settings(self) -> dict[str, Any]:
        found = (self._read(name).items() for name in _SETTINGS_FILES)
        own = {name: value for items in found for name, value in items if value is not None}
        return {"bos_token": "<s>", "eos_token": "</s>"} | own if self._is_tekken else own

    @cached_property
    def tokens(self) -> SpecialTokens:
        if self._is_tekken:
            special = {
                each["token_str"]: each["rank"] for each in self._read(_TEKKEN).get("special_tokens") or []
            }
            return SpecialTokens(special.keys(), special)
        listed = [{"id": id_, **each} for id_, each in self.settings.get("added_tokens_decoder", {}).items()]
        added = listed or self._read("tokenizer.json").get("added_tokens", [])
        special = {each["content"]: int(each["id"]) for each in added if each.get("special")}
        return SpecialTokens({each["content"] for each in added}, special)

    def end_ids(self, *configs: dict[str, Any]) -> set[int]:
        """The tokens that the tokenizer and these configs name as EOS."""
        own = self.tokens.special.get(chat_template.special_tokens(self.settings).get("eos_token", ""))
        ends = [own, *(config.get("eos_token_id") for config in configs)]
        return {id_ for end in ends for id_ in (end if isinstance(end, list) else [end]) if id_ is not None}

    def template_text(self) -> str | None:
        if "chat_template.jinja" in self.source.files:
            return _read_text(self.storage, uris.join(self.source.uri, "chat_template.jinja"))
        text = chat_template.own_template(self.settings)
        return self._tekken_template() if self._is_tekken and not text else text

    @property
    def _is_tekken(self) -> bool:
        return _TEKKEN in self.source.files and "tokenizer.json" not in self.source.files

    def _tekken_template(self) -> str:
        """Mistral's format has no template file: its library writes one from the tokenizer's version."""
        extras.require("mistral", ("mistral_common",), f"A model with only {_TEKKEN}")
        from mistral_common.integrations.chat_templates import chat_templates

        uri = uris.join(self.source.uri, _TEKKEN)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, _TEKKEN)  # the library goes by the name
            file.write_bytes(self.storage.read(uri))
            try:
                return str(chat_templates.convert_tokenizer_to_chat_template(file))
            except Exception as error:  # the library has no one type for a bad file
                raise InvalidInput(f"Cannot read {uris.shown(uri)}: {error}", "BadModel") from error

    def _read(self, name: str) -> dict[str, Any]:
        return sources.read_settings(self.storage, self.source, name)


def template(storage: Storage, model: Model, files: TokenizerFiles | None) -> ChatTemplate | None:
    if model.chat_template is False:
        return None
    given = model.chat_template_uri
    if text := _read_text(storage, given) if given else files and files.template_text():
        variables = chat_template.special_tokens(files.settings if files else {}) | model.chat_template_args
        return ChatTemplate(text=text, variables=variables)
    if (model.chat_template or model.chat_template_args) and not model.endpoint:
        message = (
            f"{model.name} has no chat template. Give one in chatTemplateUri, or remove the chat settings."
        )
        raise InvalidInput(message, "BadTemplate")
    return None


def _read_text(storage: Storage, uri: str) -> str:
    try:
        return storage.read(uri).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The chat template {uris.shown(uri)} is not UTF-8.", "BadTemplate") from error


def require(storage: Storage, model: Model, source: ModelFiles, field: str) -> None:
    """transformers would fail only as the model loads, and ask for sentencepiece."""
    has_own_code = "tokenizer_config.json" in source.files and any(n.endswith(".py") for n in source.files)
    if has_own_code or any(map(_VOCABULARY.fullmatch, source.files)):
        return
    if TokenizerFiles(storage, source).settings.get("tokenizer_class") in _WITHOUT_VOCABULARY:
        return
    if model.tokenizer:
        problem = f"{field} is {model.tokenizer}, which has no tokenizer.json or other vocabulary."
    else:
        problem = (
            f"{model.name} has no tokenizer. Set {field} to the hub id or folder of the one that it was "
            "trained with. transformers' Trainer saves one only if it is given a processing_class."
        )
    raise InvalidInput(problem, "NoTokenizer")
