"""What can be asked of a model, and what comes back. Metrics and engines meet only here."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

from evalrun_api.model import OPTIONAL_SAMPLING

Message = dict[str, Any]
PROMPT_CUT = "the prompt lost its start to fit the window, as in lm-eval."
"""Among a response's `changes`."""


@dataclass(frozen=True, slots=True)
class LikelihoodRequest:
    """The log-probability of `continuation` after `context`, summed over the continuation's tokens."""

    context: str
    continuation: str
    templated: bool = False
    """A chat template wrote the context, special tokens included: the tokenizer must add none."""
    as_lm_eval: bool = field(default=False, kw_only=True)
    """A local engine tokenises, cuts and stops by lm-eval's rules, also where ours differ."""
    images: tuple[str, ...] = ()
    """The content hash of each image for which the context has a placeholder."""


@dataclass(frozen=True, slots=True)
class RollingRequest:
    """The log-probability of every token of a text of any length."""

    text: str
    as_lm_eval: bool = False


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    prompt: str | list[Message]
    """Messages go only to an endpoint, which applies its own chat template."""
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    seed: int = 0
    sample: int = 0
    templated: bool = False
    tools: tuple[Message, ...] = ()
    """With them, the reply's calls come in `tool_calls`. A prompt that is text shows them already."""
    thinking_tokens: int = 0
    """Most tokens of thinking, which then leaves all of `max_tokens` to the answer. With 0 they share it."""
    decoding: int = 1
    """The version of the rules for ending and spelling a reply. It is raised, and so changes the key, only
    where an earlier version would have stored another reply."""
    as_lm_eval: bool = field(default=False, kw_only=True)
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    images: tuple[str, ...] = ()
    """The content hash of each image for which a text has a placeholder. Messages name their own."""
    tool_format: str = ""
    """A known call as the chat template writes it, by which a local engine finds a parser."""
    tool_parser: str = ""
    body: Message | None = None
    """Further fields for an endpoint's chat request, such as tool_choice. There, max_tokens 0 is no limit."""
    headers: dict[str, str] | None = field(default=None, kw_only=True)
    """Further HTTP headers for an endpoint."""
    spare_thinking_tokens: int = field(default=0, kw_only=True)
    """The budget that an endpoint's chat model gets if it turns out to think. It is in no key."""
    draw: str = field(default="", kw_only=True)
    """Tells apart the sampled replies of rows that have one prompt. Empty for the first of those rows."""

    @property
    def may_sample(self) -> bool:
        return self.temperature > 0

    def with_draw(self, draw: str) -> Self:
        """Greedy replies to one prompt are the same, so they stay one request."""
        return replace(self, draw=self.draw + draw) if draw and self.may_sample else self

    @property
    def optional_sampling(self) -> dict[str, Any]:
        """Those that are set. vLLM and endpoints know them by the same names."""
        return {name: value for name in OPTIONAL_SAMPLING if (value := getattr(self, name)) is not None}

    @property
    def output_limit(self) -> int:
        return self.max_tokens + self.thinking_tokens

    def stream_seed(self) -> int:
        """A seed of this request's own, so that a sample depends on neither its batch nor its shard."""
        parts = [self.prompt, self.seed, self.sample, *self.images, *filter(None, [self.draw])]
        identity = json.dumps(parts, sort_keys=True)
        return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4]) >> 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ConversationRequest(GenerationRequest):
    """A conversation that a driver leads (see conversations/driver.py). `prompt` holds its first messages."""

    driver: str
    """Its name, which changes with whatever could make it lead otherwise."""
    script: str
    """A JSON object: what the driver needs to know of this conversation."""
    setting: str = ""
    """A hash of the chat template and the like, since turns are rendered only as they come."""
    runs_commands: bool = False
    """Then it is held only in infer, which has the libraries and the memory. Prepare replays the others."""

    @property
    def later_turns(self) -> list[str] | None:
        """The user's further turns, if the script lists them. Otherwise nobody knows how long it goes on."""
        later: list[str] | None = json.loads(self.script).get("later")
        return later

    @property
    def may_sample(self) -> bool:
        """Each turn has its own temperature, and takes over the conversation's `draw`."""
        return True


@dataclass(frozen=True, slots=True)
class Likelihood:
    logprob: float
    """Always finite: an engine reports anything else as a Failure."""
    tokens: int
    """Tokens that were scored."""
    prompt_tokens: int = 0
    """All tokens of the request, whether or not a cache served them."""
    changes: tuple[str, ...] = ()
    """How an endpoint was asked otherwise than the request says, a sentence each."""
    is_greedy: bool | None = None
    """Whether every scored token was the model's first choice. None where that is not known: from an
    endpoint without top log-probabilities, and in a response that was stored before chunk format 3."""


@dataclass(frozen=True, slots=True)
class Generated:
    text: str
    """Without the stop text or end-of-turn token. Thinking in tags stays in it."""
    finish: Literal["stop", "length", "refusal"] = "stop"
    reasoning: str = ""
    """Thinking that an endpoint returned in a field of its own."""
    prompt_tokens: int = 0
    output_tokens: int = 0
    tool_calls: tuple[Message, ...] = ()
    changes: tuple[str, ...] = ()
    """How an endpoint was asked otherwise than the request says, a sentence each."""


EpisodeEnding = Literal["answered", "step_limit", "context_full", "malformed", "refused"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode(Generated):
    """`text` is the final answer, and empty without one."""

    ending: EpisodeEnding
    trajectory: list[Message] = field(default_factory=list)
    result: str = ""
    """JSON: what a driver found, such as a sample's scores."""


class UsedTurn(NamedTuple):
    """A response of the model in a conversation, as the summary counts it."""

    key: str
    origin: str
    """The id of the plan that it was computed for."""
    engine_version: str
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Held(Episode):
    """A conversation as its plan stores it."""

    turns: list[UsedTurn]


@dataclass(frozen=True, slots=True)
class Failure:
    """One request got no response. It makes its row invalid and is never stored as a response."""

    code: str
    message: str


Request = LikelihoodRequest | RollingRequest | GenerationRequest
Response = Likelihood | Generated
Outcome = Response | Failure
