"""The part of the spec that says who meets whom in an arena."""

from pydantic import Field

from evalrun_api.base import Rule, Section, Uri


class Entrant(Section):
    """A model whose responses another run collected."""

    model: Uri
    """Its name in the ratings."""
    uri: Uri
    """The summary.json or latest.json of a run with arena.collect, under this evaluator's label."""


class Arena(Section):
    """Who meets whom, and how ratings are shown."""

    anchor: Uri | None = None
    """A model that is rated 1000. Default: the mean is 1000."""
    max_battles: int = Field(default=10_000, ge=1)
    """Most battles to judge, at two verdicts each. More are sampled, evenly over pairs of models."""
    seed: int = Field(default=0, ge=0)
    """Seed of that sample."""
    collect: bool = False
    """Only have spec.model answer the questions, for another run to rate. A fleet sets this itself."""
    entrants: list[Entrant] = Field(default=[], max_length=256)
    """Runs whose collected responses are the rows, in place of dataset.uri. A fleet sets this itself."""

    rules = (
        Rule(
            "set collect or entrants, not both",
            "!self.collect || !has(self.entrants) || size(self.entrants) == 0",
            lambda a: not (a.collect and a.entrants),
        ),
    )
