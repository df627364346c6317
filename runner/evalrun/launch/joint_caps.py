"""Local commands that run one manifest at the same time spend under one cap."""

from evalrun.core.hashing import digest
from evalrun.plan import origins
from evalrun.plan.execution import Execution
from evalrun.results.reader import SUMMARY_FILE
from evalrun.storage import Storage, uris
from evalrun.storage.records import RecordFolder
from evalrun_api.execution import execution_id
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.spec import EvalRun


def agreed_uid(new: Execution, uid: str, earlier_uid: str) -> str:
    """Commands that follow the same earlier execution take the UID of the first, and so share its account."""
    if new.spec.max_cost is None:
        return uid
    file = uris.join(new.run_folder, f"start-{digest([earlier_uid, execution_id('', new.spec)])[:16]}.uid")
    agreed = new.storage.write_once(file, uid.encode()).decode()
    is_finished = new.storage.exists(Execution(new.run, execution_id(agreed, new.spec)).uri(SUMMARY_FILE))
    return uid if is_finished else agreed


class FleetPass:
    """As a run's cap and responses last until its execution has finished, a fleet's last until all have."""

    def __init__(self, fleet: EvalFleet) -> None:
        template, metadata = fleet.spec.template, fleet.metadata
        folder = uris.join(template.output.uri, "spending", metadata.namespace, f"_passes-{metadata.name}")
        self._storage = Storage(template.storage)
        self._number = len(RecordFolder(self._storage, folder).names())
        self._begun, self._ended = (uris.join(folder, f"{self._number}.{end}") for end in ("begun", "json"))
        self._shares_cap = bool(fleet.spec.max_cost)
        self._has_cap = self._shares_cap or bool(template.max_cost)

    def including(self, run: EvalRun) -> EvalRun:
        if not self._shares_cap or (cap := run.spec.shared_cap) is None:
            return run
        cap = cap.model_copy(update={"name": f"{cap.name}.{self._number}"})
        return run.model_copy(update={"spec": run.spec.model_copy(update={"shared_cap": cap})})

    def keep(self, finished: EvalRun) -> None:
        if self._has_cap:
            self._storage.write(self._begun, b"")  # so that it ends even if the cap is removed
            origins.keep(Execution(finished, ""), until=self._ended)

    def end(self, failures: set[str]) -> None:
        """Unless the runs that failed, for these reasons, are to go on under a cap."""
        goes_on = bool(failures) if self._shares_cap else "CostCapReached" in failures
        if not goes_on and self._storage.exists(self._begun):
            self._storage.write(self._ended, b"{}")
