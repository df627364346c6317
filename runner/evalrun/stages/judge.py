"""judge: compute the missing verdicts, asking again where one cannot be read."""

from evalrun.core.requests import Failure
from evalrun.plan import early_stop
from evalrun.plan import format as plans
from evalrun.plan.execution import Execution, Reporter
from evalrun.stages.computation import Computation
from evalrun.stages.progress import Meter
from evalrun.stages.scoring.answered_rows import model_ledger
from evalrun.stages.scoring.judgments import Judging


def run(execution: Execution, report: Reporter) -> None:
    plan = plans.load(execution)
    if early_stop.read_stop(execution, plan):
        return
    judging = Judging(execution, plan, model_ledger(execution, plan))
    meter = Meter(report, total=0)
    with Computation(execution, plan, "judge", judging.ledger.spent(), report=report) as computation:
        while pending := judging.pending() - computation.failures.keys():
            meter.total += len(pending)
            for key, outcome in computation.outcomes(judging.requests(pending)):
                if not isinstance(outcome, Failure):
                    judging.note(key, outcome)
                meter.advance()
