"""judge: compute the missing verdicts, asking again where one cannot be read."""

from evalrun.core.requests import Failure
from evalrun.plan import early_stop
from evalrun.plan import format as plans
from evalrun.plan.execution import Execution, Reporter
from evalrun.stages.computation import Computation
from evalrun.stages.progress import Meter
from evalrun.stages.scoring.answered_rows import model_ledger
from evalrun.stages.scoring.judgments import Judgments


def run(execution: Execution, report: Reporter) -> None:
    plan = plans.load(execution)
    if early_stop.read_stop(execution, plan):
        return
    judgments = Judgments(execution, plan, model_ledger(execution, plan))
    meter = Meter(report, total=0)
    with Computation(execution, plan, "judge", judgments.ledger.spent(), report=report) as computation:
        while pending := judgments.pending() - computation.failures.keys():
            meter.total += len(pending)
            for key, outcome in computation.outcomes(judgments.requests(pending)):
                if not isinstance(outcome, Failure):
                    judgments.note(key, outcome)
                meter.advance()
