"""Text to tokens and back, with one set of rules for special tokens whatever the engine."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from evalrun.core import thinking_markers
from evalrun.core.turn_markers import BOX_MARKERS

Tokens = list[int]
# Chat models end a turn with one of these, and their configuration does not always say so.
_ENDS_OF_VERSION_1 = {
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<end_of_turn>",
    "<|END_OF_TURN_TOKEN|>",
    "<|endoftext|>",
    "<|end_of_text|>",
}
_ENDS = _ENDS_OF_VERSION_1 | {
    "<turn|>",  # Gemma 4
    "<|return|>",  # gpt-oss
    "<|call|>",
    "<|end|>",  # Phi
    "<|eot|>",  # Llama 4, Muse
    "<｜end▁of▁sentence｜>",  # DeepSeek
    "<|content_model_end_sampling|>",  # Inkling
}
# GLM ends its turn by starting the next. Phi has the first of these too, and an end of turn before it.
_ENDS_OF_GLM = {"<|user|>", "<|observation|>"}
_SHOWN_IN_VERSION_1 = {"<think>", "</think>"}
_TOKEN = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|◁[^▷]+▷")


class Vocabulary:
    def __init__(self, tokenizer: Any, end_ids: Iterable[int], size: int) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self._special = {token.content: id_ for id_, token in added.items() if token.special}
        tokens = SpecialTokens({token.content for token in added.values()}, self._special)
        self._hidden = self.special_ids(self._special.keys() - tokens.shown)
        self.declared_end_ids = frozenset(end_ids)
        self._end_ids = self.declared_end_ids | self.special_ids(tokens.ends)
        self.has_thinking_tokens = bool(tokens.thinking)
        self.size = size
        """Rows of the model's embedding."""
        self.opening, self.closing = self._find_added()
        """What the tokenizer puts before a text, BOS or nothing, and what after it."""
        starts = [tokenizer.bos_token_id, tokenizer.eos_token_id, *sorted(self._end_ids)]
        self.prefix: Tokens = [id_ for id_ in starts if id_ is not None][:1]
        self.blank = self.opening or self.prefix
        """Stands in for an empty context, since a model predicts nothing from no token."""
        if not self.blank:
            raise ValueError("it has neither a BOS nor an EOS token")

    def encode(self, texts: Iterable[str]) -> dict[str, Tokens]:
        """Each distinct text's tokens, with none added."""
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return {}
        encoded = self._tokenizer(
            distinct, add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        return dict(zip(distinct, encoded["input_ids"], strict=True))

    def decode(self, tokens: Sequence[int]) -> str:
        shown = [token for token in tokens if token not in self._hidden]
        return str(self._tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def decode_plainly(self, tokens: Sequence[int]) -> str:
        """By the tokenizer's own settings, with no special token."""
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def opened(self, tokens: Tokens, templated: bool) -> Tokens:
        """The model's input for a text: exactly one BOS where the model uses one, and never empty."""
        if not templated and tokens[: len(self.opening)] != self.opening:
            return self.opening + tokens
        return tokens or self.blank

    def end_ids(self, stops: Iterable[str]) -> frozenset[int]:
        """Tokens that end a reply. A hidden token never shows as text, so as a stop it counts here."""
        return self._end_ids | (self.special_ids(stops) & self._hidden)

    def special_ids(self, texts: Iterable[str]) -> frozenset[int]:
        return frozenset(self._special[text] for text in texts if text in self._special)

    def _find_added(self) -> tuple[Tokens, Tokens]:
        bare = self.encode(["a"])["a"]
        if not bare:
            raise ValueError("its vocabulary is empty; the folder needs tokenizer.json or the like")
        marked: Tokens = self._tokenizer("a")["input_ids"]
        start = marked.index(bare[0])
        return marked[:start], marked[start + len(bare) :]


@dataclass(frozen=True)
class SpecialTokens:
    """What a tokenizer's special tokens mean in a reply: which end it, and which stay in its text."""

    added: Set[str]
    """The texts of all tokens that were added to the vocabulary."""
    special: Mapping[str, int]
    """Those of them that decoding would drop, with their ids."""

    @property
    def thinking(self) -> set[str]:
        """The added tokens of which the model's thinking markers are made."""
        spellings = (set(_TOKEN.findall(each.opening + each.closing)) for each in thinking_markers.ALL)
        # gpt-oss closes a thought with <|end|>, and Phi its turn: a token counts only among its fellows.
        parts = {token for tokens in spellings if tokens <= self.added for token in tokens}
        return parts | {token for token in self.added if thinking_markers.ANY.fullmatch(token)}

    @property
    def shown(self) -> set[str]:
        """Without these, thinking could not be told from the answer."""
        return (self.thinking | set(BOX_MARKERS)) & self.special.keys()

    @property
    def ends(self) -> set[str]:
        known = _ENDS | _ENDS_OF_GLM if self.added >= _ENDS_OF_GLM else _ENDS
        return (known - self.thinking) & self.special.keys()

    def differ_from_version_1(self, declared_end_ids: Set[int]) -> bool:
        """Whether the first rules of decoding dropped a token that matters, or wrote on past an end."""
        missed = {self.special[token] for token in self.ends - _ENDS_OF_VERSION_1} - declared_end_ids
        return bool(missed or self.shown - _SHOWN_IN_VERSION_1)
