"""Finding a gate's baseline, and deciding whether it can serve."""

from collections.abc import Sequence

from evalrun.plan.draft import read_baseline
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.results import formatting, overall, setups
from evalrun.results.gates import Finding
from evalrun.results.overall.weighted_mean import Term
from evalrun.results.reading import Result
from evalrun.storage import uris
from evalrun_api.gate import Baseline
from evalrun_api.provenance import Provenance

_SCORE_ANEW = (
    "to score the baseline anew from its stored responses, run its manifest again with this scoring and the "
    "same output.uri (and with this gate advisory, if it is in that manifest too)"
)


class Baselines:
    """Reads each once."""

    def __init__(self, execution: Execution, plan: Plan) -> None:
        self._execution, self._results = execution, dict(plan.baselines)

    def uri(self, baseline: Baseline) -> str:
        return baseline.location(self._execution.spec.output.uri, self._execution.run.metadata.namespace)

    def result(self, baseline: Baseline) -> Result | None:
        # Another run may end after this one was planned, so its result is read only now.
        if (uri := self.uri(baseline)) not in self._results:
            self._results[uri] = read_baseline(self._execution, uri)
        return self._results[uri]

    def vetted(self, baseline: Baseline, terms: Sequence[Term], own: Provenance) -> Result | Finding:
        """The result, or why `own` cannot be compared with it in these scores."""
        if not (result := self.result(baseline)):
            return "inconclusive", f"the baseline {uris.shown(self.uri(baseline))} is missing"
        summary = result.summary
        if summary.stopped_early:
            return "inconclusive", "the baseline stopped early, and a partial result is no baseline"
        if absent := [term.name for term in terms if overall.found(summary, term) is None]:
            return "inconclusive", f"the baseline has no score for {formatting.listed(absent)}"
        for term in terms:
            if obstacle := setups.differences(summary.provenance, own, term.evaluator, term.metric).obstacle:
                return "unsound", f"in {term.evaluator} {obstacle}; {_SCORE_ANEW}"
        return result
