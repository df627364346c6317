"""What a model's generation_config.json means under lm-eval, whose hf backend leaves it in force."""

from dataclasses import dataclass, field
from typing import Any

from evalrun.core.warnings import warn
from evalrun.models import sources
from evalrun.tasks.protocol import PlanInputs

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


@dataclass(frozen=True)
class ModelDefaults:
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


def of(inputs: PlanInputs, has_own_limit: bool) -> ModelDefaults:
    """An endpoint has no such file for us. A limit that the manifest sets stands."""
    if not (weights := inputs.model.weights):
        return ModelDefaults()
    given = sources.read_settings(inputs.storage, weights, "generation_config.json")
    settings = _OF_TRANSFORMERS | {name: value for name, value in given.items() if value is not None}
    limit, window = settings.get("max_new_tokens"), inputs.model.window
    if has_own_limit or not isinstance(limit, int) or (window and limit >= window):
        settings.pop("max_new_tokens", None)
    return ModelDefaults(settings)
