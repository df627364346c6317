"""A transformers model in memory, with its tokenizer, as the model."""

import copy
import os
import shutil
import sys
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from torch import nn
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.engines.base import Engine, EngineConfig
from evalrun.engines.torch import borrowed, fingerprint
from evalrun.engines.vocabulary import Tokens, Vocabulary
from evalrun.models import pinning
from evalrun.models.pinning import PinnedModel
from evalrun.models.sources import ModelFiles
from evalrun.plan.execution import Execution

SETTINGS = ("chatTemplate", "chatTemplateArgs", "chatTemplateUri", "displayName", "maxModelLen", "toolParser")
_MOST_KEPT = 4
_MOST_KEPT_TOKENS = 2_000_000
_BACKEND_PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_ADVICE = "Pass the model's tokenizer, or its name, in tokenizer."


class ModelInMemory:
    """For one call, since the weights may have changed by the next."""

    def __init__(self, model: nn.Module, tokenizer: Any, settings: Mapping[str, Any] | None) -> None:
        if others := sorted((settings or {}).keys() - set(SETTINGS)):
            raise InvalidInput(
                f"model_settings has {others[0]}; a model in memory takes {', '.join(SETTINGS)}."
            )
        self._model = _unwrapped(model)
        _check(self._model)
        with self.borrowed():
            self._saved = _saved_tokenizer(tokenizer, self._model)
        self.name: str = self._model.name_or_path or type(self._model).__name__
        self.settings = {"engine": "torch", **(settings or {})}
        self._pinned: PinnedModel | None = None

    def pin(self, execution: Execution) -> PinnedModel:
        if not self._pinned:
            files = self._without_weights(execution)
            weights = fingerprint.of(self._model) or uuid.uuid4().hex
            self._pinned = files.model_copy(
                update={
                    "key": digest({"settings": files.key, "inMemory": weights}),
                    "weights": None,
                    "dtype": str(self._model.dtype).removeprefix("torch."),
                }
            )
        return self._pinned

    def start(self, config: EngineConfig) -> Engine:
        folder = self._saved.folder
        config = replace(config, weights=folder, tokenizer=folder)
        return borrowed.BorrowedEngine(self._model, self._saved.vocabulary, config)

    def borrowed(self) -> AbstractContextManager[None]:
        return borrowed.keeping_random_state(self._model)

    def _without_weights(self, execution: Execution) -> PinnedModel:
        model, pins = execution.model("model"), self._saved.pins
        key = model.model_dump_json()
        if key not in pins or model.chat_template_uri:
            pins[key] = pinning.pin(execution.storage, model, execution.id, gpus=0, given=self._saved.files)
        return pins[key]


def _unwrapped(model: Any) -> Any:
    """Without what DDP, torch.compile and peft put around it. A LoRA adapter stays in its layers."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if compiled := model._modules.get("_orig_mod"):
        return _unwrapped(compiled)
    if (peft := sys.modules.get("peft")) and isinstance(model, peft.PeftModel):
        for config in model.peft_config.values():
            if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
                raise InvalidInput(
                    "This adapter changes the model's input, and only those that change its layers, such as "
                    "LoRA, can be evaluated. Pass a function that calls the model's generate.",
                    "AdapterUnsupported",
                )
        return model.get_base_model()
    return model


def _check(model: Any) -> None:
    kind = type(model).__name__
    is_sharded = any(getattr(each, "_is_fsdp_managed_module", False) for each in model.modules()) or any(
        each.is_meta or hasattr(each, "ds_id") or hasattr(each, "device_mesh") for each in model.parameters()
    )
    if is_sharded:
        raise InvalidInput(
            f"This process does not hold all of the {kind}'s weights, as under FSDP, ZeRO-3 or offloading. "
            "Evaluate a saved checkpoint; in a training, use EvalCallback's submit.",
            "BadModel",
        )
    is_causal = isinstance(model, PreTrainedModel) and model.can_generate()
    if not is_causal or model.config.is_encoder_decoder or model.get_output_embeddings() is None:
        raise InvalidInput(
            f"A {kind} is no causal language model of transformers. Load the model with "
            "AutoModelForCausalLM, or pass a function from messages to a text.",
            "BadModel",
        )


class RememberingVocabulary(Vocabulary):
    """Tokenises a text once for all calls, as long as there is room."""

    def __init__(self, tokenizer: Any, end_ids: Iterable[int], size: int) -> None:
        self._known: dict[str, Tokens] = {}
        self._room, self._lock = _MOST_KEPT_TOKENS, threading.Lock()
        super().__init__(tokenizer, end_ids, size)

    def encode(self, texts: Iterable[str]) -> dict[str, Tokens]:
        wanted = list(texts)
        with self._lock:
            new = super().encode(text for text in wanted if text not in self._known)
            if self._room > 0:
                self._known |= new
                self._room -= sum(map(len, new.values()))
        return {text: list(new[text] if text in new else self._known[text]) for text in wanted}


class SavedTokenizer:
    """A caller's tokenizer, saved and copied once, so that it reads as a checkpoint's and never changes.

    A folder with the tokenizer's files and the model's configs, as save_pretrained would write them.
    """

    def __init__(self, given: Any, model: Any) -> None:
        self.folder = tempfile.mkdtemp(prefix="evalrun-")
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        own = copy.deepcopy(given)
        own.save_pretrained(self.folder)
        for name, text in _configs(model).items():
            Path(self.folder, name).write_text(text, "utf-8")
        contents = {file.name: file.read_bytes() for file in Path(self.folder).iterdir() if file.is_file()}
        versions = {name: digest(content.decode("latin-1")) for name, content in contents.items()}
        self.files = ModelFiles(uri=self.folder, files=versions)
        self.pins: dict[str, PinnedModel] = {}
        tokenizer, text_config = getattr(own, "tokenizer", own), model.config.get_text_config()
        sources = model.config, text_config, tokenizer, getattr(model, "generation_config", None)
        ends = [getattr(source, "eos_token_id", None) for source in sources]
        end_ids = {
            id_ for end in ends if end is not None for id_ in (end if isinstance(end, list) else [end])
        }
        try:
            self.vocabulary = RememberingVocabulary(tokenizer, end_ids, text_config.vocab_size)
        except ValueError as error:
            raise InvalidInput(f"Cannot use the tokenizer: {error}. {_ADVICE}", "NoTokenizer") from error


_saved: dict[str, tuple[Any, SavedTokenizer]] = {}
"""Each with the caller's object, whose id is in the key."""


def _saved_tokenizer(given: Any, model: Any) -> SavedTokenizer:
    """`given` is a tokenizer, a processor, a name, or None for the one that the model was loaded with."""
    if given is None or isinstance(given, str | os.PathLike):
        given = _named(given, model)
    if not isinstance(tokenizer := getattr(given, "tokenizer", given), PreTrainedTokenizerBase):
        raise InvalidInput(f"tokenizer is a {type(given).__name__}. {_ADVICE}", "NoTokenizer")
    key = digest([id(given), _state(tokenizer), getattr(given, "chat_template", None), _configs(model)])
    _saved[key] = entry = _saved.pop(key, None) or (given, SavedTokenizer(given, model))
    for old in list(_saved)[:-_MOST_KEPT]:
        _saved.pop(old, None)
    return entry[1]


def _state(tokenizer: Any) -> str:
    """What people change in a tokenizer after loading it. Saving it whole takes too long for each call."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    parts = [getattr(backend, name, None) for name in _BACKEND_PARTS]
    flags = {name: value for name, value in vars(tokenizer).items() if isinstance(value, str | int)}
    pipeline = [part and part.__getstate__() for part in parts]
    return ascii([tokenizer.added_tokens_decoder, tokenizer.special_tokens_map, flags, pipeline])


def _configs(model: Any) -> dict[str, str]:
    named = {"config.json": model.config, "generation_config.json": getattr(model, "generation_config", None)}
    return {name: config.to_json_string(use_diff=False) for name, config in named.items() if config}


def _named(given: str | os.PathLike[str] | None, model: Any) -> Any:
    if not (name := os.fspath(given or model.name_or_path)):
        raise InvalidInput(f"The model was not loaded from a folder or the hub. {_ADVICE}", "NoTokenizer")
    revision = None if given or os.path.isdir(name) else _revision(name, _cached_revisions(name))
    files = sorted(each for each in Path(name).iterdir() if each.is_file()) if os.path.isdir(name) else []
    return _loaded(name, revision, tuple((each.absolute(), each.stat().st_ctime_ns) for each in files))


def _cached_revisions(name: str) -> tuple[str, ...]:
    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    return tuple(sorted(each.parent.name for each in repository.glob("snapshots/*/config.json")))


@lru_cache(_MOST_KEPT)
def _revision(name: str, cached: tuple[str, ...]) -> str | None:
    """A model does not remember its revision, but it came from the cache, so it is one of those there."""
    if len(cached) > 1:
        loaded = (_loaded(name, each, ()) for each in cached)
        if len({ascii([sorted(each.get_vocab().items()), each.chat_template]) for each in loaded}) > 1:
            message = f"The cached revisions of {name} have different tokenizers. {_ADVICE}"
            raise InvalidInput(message, "NoTokenizer")
    return cached[0] if cached else None


@lru_cache(_MOST_KEPT)
def _loaded(name: str, revision: str | None, versions: object) -> Any:
    try:
        return AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except Exception as error:  # the library has no one type for a missing file
        raise InvalidInput(f"Cannot load a tokenizer from {name}. {_ADVICE}", "NoTokenizer") from error
