"""The part of the spec that says how a model works on a table."""

from typing import Literal

from pydantic import Field

from evalrun_api.base import Section


class Agent(Section):
    """How a model works on a table. codeExecution holds the limits of each step."""

    protocol: Literal["text", "tools"] = "text"
    """How the model asks for code to be run: in marked text, or by native tool calls."""
    max_steps: int = Field(default=10, ge=1, le=100)
    """Pieces of code that an episode may run."""
    reformat: bool = False
    """Have the judge put each final answer into the form @name[value] before it is scored."""
