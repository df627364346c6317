"""Starts the operator: watches and a resync feed one queue, whose workers reconcile."""

import asyncio
import contextlib
import logging
import os
import signal
import sys

from pydantic import ValidationError

from evalrun_operator.config import CONFIG_VARIABLE, Config
from evalrun_operator.fleet.controller import FleetController
from evalrun_operator.objects import ObjectKey
from evalrun_operator.run.controller import RunController
from evalrun_operator.runtime.base_controller import BaseController
from evalrun_operator.runtime.kube import IN_CLUSTER, Kube, connected
from evalrun_operator.runtime.lease import Lease
from evalrun_operator.runtime.metrics import Metrics
from evalrun_operator.runtime.server import Served, serving
from evalrun_operator.runtime.watches import Change, watch
from evalrun_operator.runtime.work_queue import WorkQueue

WORKERS = 16
FLEET_WORKERS = 4
BURST = 32
RESYNC_SECONDS = 20

log = logging.getLogger("evalrun_operator")


class LeadershipEnded(Exception):
    """This turn as the leader is over."""


async def resync(controller: BaseController, queue: WorkQueue) -> None:
    while True:
        await asyncio.sleep(RESYNC_SECONDS)
        try:
            for key in await controller.out_of_date():
                queue.add(key)
        except Exception:
            log.exception("cannot list the runs")


async def lead(config: Config, kube: Kube, metrics: Metrics, loaded: asyncio.Event) -> None:
    runs, fleets = RunController(kube, config, metrics), FleetController(kube, config, metrics)

    arrivals = WorkQueue(runs.acknowledge)

    def run_changed(key: ObjectKey, change: Change) -> None:
        """In a burst, every run gets a status before any gets its Job."""
        (arrivals if change == "new" and len(queue) > BURST else queue).add(key, change != "routine")

    def queue_of(controller: RunController | FleetController) -> WorkQueue:
        async def reconcile(key: ObjectKey) -> float | None:
            while len(arrivals):
                await asyncio.sleep(0.2)
            with metrics.errors.count_exceptions(), metrics.duration.time():
                return await controller.reconcile(key)

        return WorkQueue(reconcile)

    # kopf looks for the CRD only once. Without it this raises, and the pod starts again.
    await runs.load()
    await fleets.load()
    loaded.set()
    queue, fleet_queue = queue_of(runs), queue_of(fleets)
    async with asyncio.TaskGroup() as group:
        for controller, each, workers in ((runs, queue, WORKERS), (fleets, fleet_queue, FLEET_WORKERS)):
            group.create_task(resync(controller, each))
            for _ in range(workers):
                group.create_task(each.work())
        for _ in range(WORKERS):
            group.create_task(arrivals.work())
        await watch(config.namespace, run_changed, fleet_queue.add)
        raise LeadershipEnded


async def operate(config: Config, kube: Kube) -> None:
    """Takes turns at standing by and leading. Only the leader has the runs' series."""
    lease, served = Lease(kube, config.lease), Served(Metrics())

    async def hold() -> None:
        await lease.hold()
        raise LeadershipEnded

    async with serving(None if IN_CLUSTER else "127.0.0.1", config.port, served):
        try:
            while True:
                if not await lease.try_to_hold():
                    served.is_ready.set()
                    await lease.acquire()
                log.info("leading")
                served.is_ready.clear()
                try:
                    async with asyncio.TaskGroup() as group:
                        group.create_task(hold())
                        group.create_task(lead(config, kube, served.metrics, served.is_ready))
                except* LeadershipEnded:
                    log.warning("standing by: the Lease could not be renewed, or the watches ended")
                served.metrics = Metrics()
        finally:
            await lease.release()


async def connect_and_operate(config: Config) -> None:
    async with connected() as kube:
        operating = asyncio.create_task(operate(config, kube))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, operating.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await operating


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    log.setLevel(logging.INFO)
    try:
        config = Config.model_validate_json(os.environ.get(CONFIG_VARIABLE, ""))
    except ValidationError as error:
        sys.exit(f"{CONFIG_VARIABLE} must hold the settings that the Helm chart writes: {error}")
    asyncio.run(connect_and_operate(config))


if __name__ == "__main__":
    main()
