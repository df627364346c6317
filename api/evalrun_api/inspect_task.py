"""An evaluator that runs a task of Inspect."""

from typing import Annotated, Any

from pydantic import Field

from evalrun_api.base import Passthrough, Section, Uri

CONFIG_NAMES = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
    "stop": "stop_seqs",
}
"""The settings of `generation` that Inspect has too."""


class Inspect(Section):
    """A task of Inspect, with its own solver and scorer. Its grader is the run's judge."""

    task: Uri
    """A package's task, as inspect_evals/gpqa_diamond, or FILE.py@NAME, where the file is any URI."""
    args: Passthrough = Field(default={})
    """The task's arguments, as with Inspect's -T."""
    config: Passthrough = Field(default={})
    """Laid over the task's GenerateConfig, under Inspect's names, such as system_message."""
    pass_env: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field(default=[], max_length=32)
    """Variables with keys that the task's tools and scorers may read, such as TAVILY_API_KEY."""


def file_of(task: str) -> str | None:
    """None for a package's task."""
    file = task if task.endswith(".py") else task.rpartition("@")[0]
    return file if file.endswith(".py") else None


def with_config(given: dict[str, Any]) -> dict[str, Any]:
    """Only here is it known which settings were written. One at its default must still beat the task's."""
    generation, own = given.get("generation"), given["inspect"].get("config", {})
    if not isinstance(generation, dict) or not isinstance(own, dict):
        return given
    written = {theirs: generation[ours] for ours, theirs in CONFIG_NAMES.items() if ours in generation}
    return given | {"inspect": given["inspect"] | {"config": own | written}}
