"""Local commands that run one manifest at the same time spend under one cap."""

from evalrun.core.hashing import digest
from evalrun.plan.execution import Execution
from evalrun.results.reading import SUMMARY_FILE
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
    """As a run's cap lasts until its execution has finished, a fleet's lasts until all its runs have."""

    def __init__(self, fleet: EvalFleet) -> None:
        template, metadata = fleet.spec.template, fleet.metadata
        folder = uris.join(template.output.uri, "spending", metadata.namespace, f"_passes-{metadata.name}")
        self._finished = RecordFolder(Storage(template.storage), folder)
        self._number = len(self._finished.names()) if fleet.spec.max_cost else None

    def including(self, run: EvalRun) -> EvalRun:
        if self._number is None or (cap := run.spec.shared_cap) is None:
            return run
        cap = cap.model_copy(update={"name": f"{cap.name}.{self._number}"})
        return run.model_copy(update={"spec": run.spec.model_copy(update={"shared_cap": cap})})

    def finish(self) -> None:
        if self._number is not None:
            self._finished.write(str(self._number), b"{}")
