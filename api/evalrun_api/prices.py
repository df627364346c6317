"""What an endpoint's tokens cost."""

from pydantic import Field

from evalrun_api.base import Record, Section


class Prices(Section):
    """What the provider charges for a million tokens. All of a run's prices are in one currency."""

    prompt: float = Field(ge=0, le=1e12)
    """For a million tokens of prompts."""
    output: float = Field(ge=0, le=1e12)
    """For a million generated tokens, thinking included."""
    cached_prompt: float | None = Field(default=None, ge=0, le=1e12)
    """For a million tokens of prompts that the provider's cache served. Default: as prompt."""
    cache_write: float | None = Field(default=None, ge=0, le=1e12)
    """For a million tokens of prompts that the provider wrote to its cache. Default: 1.25 times prompt."""
    batch_factor: float = Field(default=0.5, ge=0, le=1)
    """The share of these prices that requests in a batch cost."""

    def of(
        self, prompt: int, output: int, cached: int = 0, written: int = 0, in_batch: bool = False
    ) -> float:
        """`prompt` includes the tokens that were read from the cache and those written to it."""
        cached_price = self.prompt if self.cached_prompt is None else self.cached_prompt
        written_price = 1.25 * self.prompt if self.cache_write is None else self.cache_write
        listed = (prompt - cached - written) * self.prompt + cached * cached_price + written * written_price
        return (listed + output * self.output) / 1e6 * (self.batch_factor if in_batch else 1)

    def most(self, prompt: int, output: int, in_batch: bool = False) -> float:
        """Whatever the provider's cache does with the prompt."""
        return max(self.of(prompt, output, *use, in_batch) for use in ((0, 0), (prompt, 0), (0, prompt)))


class SharedCap(Section):
    """A cap on what several runs of one namespace and one output.uri spend together."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9.-]*$", max_length=300)
    """All that was ever spent under this name counts."""
    max_cost: float = Field(gt=0)
    """The most that they may spend on endpoints."""


class Cost(Record):
    """What an execution's endpoints charged, at the manifest's prices. Reused responses cost nothing."""

    total: float
    model: float | None = None
    judge: float | None = None
    """Each is null without prices."""
    unconfirmed: float = 0
    """The most that may have been charged beyond the total, for calls whose token counts never came."""
