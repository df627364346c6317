"""Downloads the upcoming model of the Booking on stdin. Its own run then finds the files, or the fault."""

import contextlib
import sys

from evalrun.core.errors import EvalrunError
from evalrun.models import pinning
from evalrun.plan.execution import Execution
from evalrun_api.booking import Booking


def main() -> None:
    booking = Booking.model_validate_json(sys.stdin.buffer.read())
    assert booking.upcoming
    execution = Execution(booking.run, booking.execution_id)
    storage = execution.model_storage("model")
    with contextlib.suppress(EvalrunError):
        pinned = pinning.pin(storage, booking.upcoming, execution.id, gpus=execution.gpus("model"))
        pinning.engine_config(storage, booking.upcoming, pinned)


if __name__ == "__main__":
    main()
