"""From lm-eval's instances to our requests, with the settings that its hf backend would generate with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lm_eval.models.utils import normalize_gen_kwargs
from pydantic import ValidationError

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Message, Request, RollingRequest
from evalrun.core.warnings import warn
from evalrun.models import sources
from evalrun.models.chat_template import ChatTemplate
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts.thinking import DEFAULT_BUDGET
from evalrun.tasks.protocol import PlanInputs
from evalrun_api.model import OPTIONAL_SAMPLING, Generation

_LIMITS = {"max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens"}
# Each with the value at which it does nothing.
_ALWAYS = {"repetition_penalty": 1}
_FOR_SAMPLING = {"top_k": 0, "top_p": 1, "min_p": 0}
_LACKING = {
    **dict.fromkeys(("num_beams", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens", "penalty_alpha"), 0),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"), None),
    **dict.fromkeys(("forced_eos_token_id", "exponential_decay_length_penalty"), None),
}
_LACKING_FOR_SAMPLING = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}
_OF_TRANSFORMERS = {"top_k": 50}
LIKELIHOODS, REPLIES, EMPTY_TEXT = "likelihoods", "replies", "empty_text"
_END = "evalrun0end"
_NO_EFFECT = {"num_beams": 1, "skip_special_tokens": True, "num_return_sequences": 1}


@dataclass(frozen=True)
class ModelDefaults:
    """A model's generation_config.json, which lm-eval's hf backend leaves in force."""

    settings: dict[str, Any] = field(default_factory=dict)

    def under(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A request's fields, with the model's settings where the task has none."""
        samples = bool(fields.get("temperature"))
        if lacking := self._in_force(_LACKING | (_LACKING_FOR_SAMPLING if samples else {})):
            warn(
                f"The model's generation_config.json sets {', '.join(lacking)}. lm-eval's hf backend applies "
                "that, and our engines cannot, so the scores may differ from lm-eval's."
            )
        found = self._in_force(_ALWAYS | (_FOR_SAMPLING if samples else {})) | fields
        # In transformers this beats the max_length by which lm-eval passes the task's limit.
        if (limit := self.settings.get("max_new_tokens")) and limit != fields["max_tokens"]:
            warn(
                f"As in lm-eval's hf backend, replies may have the {limit} tokens of the model's "
                "generation_config.json, whatever the task's limit. generation.maxTokens sets another."
            )
            found["max_tokens"] = limit
        return found

    def _in_force(self, neutral: dict[str, Any]) -> dict[str, Any]:
        return {
            name: own for name, idle in neutral.items() if (own := self.settings.get(name)) and own != idle
        }


def sets_limit(gen_kwargs: dict[str, Any]) -> bool:
    return not _LIMITS.isdisjoint(gen_kwargs)


def model_defaults(inputs: PlanInputs, has_own_limit: bool) -> ModelDefaults:
    """An endpoint has no such file for us. A limit that the manifest sets stands."""
    if not (weights := inputs.model.weights):
        return ModelDefaults()
    given = sources.read_settings(inputs.storage, weights, "generation_config.json")
    settings = _OF_TRANSFORMERS | {name: value for name, value in given.items() if value is not None}
    limit, window = settings.get("max_new_tokens"), inputs.model.window
    if has_own_limit or not isinstance(limit, int) or (window and limit >= window):
        settings.pop("max_new_tokens", None)
    return ModelDefaults(settings)


class _Messages(str):
    """A prompt for an endpoint that applies its own chat template. lm-eval passes only texts along."""

    messages: list[Message]


def _rendered(template: ChatTemplate, messages: list[Message], add_generation_prompt: bool) -> str:
    """Without a generation prompt, the text ends inside the last turn, as in transformers."""
    if add_generation_prompt:
        return template.render_as_given(messages)
    marked = [*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + f"{_END} "}]
    before, found, after = template.render_as_given(marked, add_generation_prompt=False).rpartition(_END)
    if not found:
        raise InvalidRow("template_error", "the chat template does not show the start of the answer")
    return before if after.startswith(" ") else before.rstrip()


def sampling(generation_kwargs: dict[str, Any]) -> dict[str, Any]:
    """As fields of a GenerationRequest. Raises ValueError for a setting that no engine of ours has."""
    given = dict(normalize_gen_kwargs(generation_kwargs))
    del given["do_sample"]
    stops = tuple(str(stop) for stop in given.pop("until") if stop)
    fields = {"max_tokens": given.pop("max_gen_toks")}
    fields |= {
        name: given.pop(name) for name in ("temperature", "top_p", *OPTIONAL_SAMPLING) if name in given
    }
    if unknown := [f"{name}: {value}" for name, value in given.items() if _NO_EFFECT.get(name) != value]:
        raise ValueError(f"our engines do not generate with {', '.join(unknown)}")
    return _checked(fields) | {"stop": stops}


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    try:
        checked = Generation.model_validate(fields, by_name=True)
    except ValidationError as error:
        [first, *_] = error.errors()
        raise ValueError(f"its generation setting {first['loc'][0]} is wrong: {first['msg']}") from error
    return {name: getattr(checked, name) for name in fields}


def kind_of(instance: Any) -> str:
    """lm-eval gives an empty text the likelihood 0 without asking the model."""
    is_empty = instance.request_type == "loglikelihood_rolling" and not instance.args[0]
    return EMPTY_TEXT if is_empty else str(instance.request_type)


@dataclass(frozen=True)
class Asker:
    model: PinnedModel
    generation: Generation
    is_chat: bool
    defaults: ModelDefaults
    has_own_limit: bool
    """The manifest's, in place of the task's, which was not made for a model that thinks."""

    @property
    def _budgets(self) -> tuple[int, int]:
        """For thinking, and for an endpoint's model that turns out to think."""
        if self.generation.thinking_tokens is not None or self.has_own_limit or not self.is_chat:
            return self.generation.thinking_tokens or 0, 0
        return DEFAULT_BUDGET * self.model.thinks, DEFAULT_BUDGET * self.model.sends_messages

    def chat_template(self, messages: list[Message], add_generation_prompt: bool = True) -> str:
        if not (template := self.model.template):
            prompt = _Messages(messages[-1]["content"])
            prompt.messages = messages
            return prompt
        try:
            return _rendered(template, messages, add_generation_prompt)
        except InvalidRow:  # lm-eval then drops the system message
            rest = [message for message in messages if message["role"] != "system"]
            return _rendered(template, rest, add_generation_prompt)

    def requests(self, instances: Sequence[Any]) -> dict[str, list[Request]]:
        groups: dict[str, list[Request]] = {LIKELIHOODS: [], REPLIES: []}
        for instance in instances:
            if (kind := kind_of(instance)) == "generate_until":
                prompt, settings = instance.args
                groups[REPLIES] += [self._reply(prompt, settings, n) for n in range(instance.repeats)]
            elif not all(isinstance(text, str) for text in instance.args):
                raise InvalidRow(
                    "invalid_text", f"the task asks for the likelihood of {instance.args!r:.200}"
                )
            elif kind == "loglikelihood_rolling":
                groups[LIKELIHOODS].append(RollingRequest(instance.args[0], as_lm_eval=True))
            elif kind == "loglikelihood":
                groups[LIKELIHOODS].append(self._likelihood(*instance.args))
        return {name: group for name, group in groups.items() if group}

    def _likelihood(self, context: str, continuation: str) -> LikelihoodRequest:
        if isinstance(context, _Messages):
            raise InvalidInput(
                "Under a chat template an endpoint gives log-likelihoods only if model.tokenizer or "
                "chatTemplateUri is set.",
                "LikelihoodUnavailable",
            )
        return LikelihoodRequest(context, continuation, self.is_chat, as_lm_eval=True)

    def _reply(self, prompt: str, generation_kwargs: dict[str, Any], sample: int) -> GenerationRequest:
        fields = sampling(generation_kwargs) | self.generation.optional_sampling
        stops = fields.pop("stop")
        fields = _checked(self.defaults.under(fields)) | {"stop": stops}
        if self.model.window and fields["max_tokens"] >= self.model.window:
            raise InvalidInput(
                f"The task generates up to {fields['max_tokens']} tokens, which leaves no room for a "
                f"prompt in the model's window of {self.model.window}. "
                "Lower generation.maxTokens, or raise maxModelLen.",
                "InvalidSpec",
            )
        return GenerationRequest(
            prompt.messages if isinstance(prompt, _Messages) else prompt,
            seed=self.generation.seed,
            sample=sample if fields.get("temperature") else 0,
            templated=self.is_chat and self.model.template is not None,
            thinking_tokens=self._budgets[0],
            spare_thinking_tokens=self._budgets[1],
            as_lm_eval=True,
            **fields,
        )
