"""Starts the operator: watches and a resync feed one queue, whose workers reconcile."""

import asyncio
import logging
import os
import sys

from kubernetes.aio import config as kube_config
from kubernetes.aio.client.api_client import ApiClient
from pydantic import ValidationError

from evalrun_operator.acting import Acting
from evalrun_operator.config import CONFIG_VARIABLE, Config
from evalrun_operator.controller import Controller
from evalrun_operator.fleet.controller import FleetController
from evalrun_operator.kube import Kube
from evalrun_operator.metrics import Metrics
from evalrun_operator.queueing import WorkQueue
from evalrun_operator.runs import RunKey
from evalrun_operator.serving import serving
from evalrun_operator.watching import watch

WORKERS = 16
FLEET_WORKERS = 4
RESYNC_SECONDS = 20
IN_CLUSTER = "KUBERNETES_SERVICE_HOST" in os.environ

log = logging.getLogger("evalrun_operator")


async def resync(controller: Acting, queue: WorkQueue) -> None:
    while True:
        await asyncio.sleep(RESYNC_SECONDS)
        try:
            for key in await controller.out_of_date():
                queue.add(key)
        except Exception:
            log.exception("cannot list the runs")


async def operate(config: Config, kube: Kube) -> None:
    metrics, ready = Metrics(), asyncio.Event()
    controller = Controller(kube, config.runner, metrics)

    async def reconcile(key: RunKey) -> float | None:
        with metrics.errors.count_exceptions(), metrics.duration.time():
            return await controller.reconcile(key)

    fleets = FleetController(kube, config.runner, metrics)

    async def reconcile_fleet(key: RunKey) -> float | None:
        with metrics.errors.count_exceptions(), metrics.duration.time():
            return await fleets.reconcile(key)

    # kopf looks for the CRD only once. Without it this raises, and the pod starts again.
    await controller.load()
    await fleets.load()
    queue, fleet_queue = WorkQueue(reconcile), WorkQueue(reconcile_fleet)
    address = None if IN_CLUSTER else "127.0.0.1"
    async with serving(address, config.port, metrics, ready), asyncio.TaskGroup() as group:
        tasks = [group.create_task(queue.work()) for _ in range(WORKERS)]
        tasks.append(group.create_task(resync(controller, queue)))
        tasks += [group.create_task(fleet_queue.work()) for _ in range(FLEET_WORKERS)]
        tasks.append(group.create_task(resync(fleets, fleet_queue)))
        await watch(queue.add, fleet_queue.add, ready)
        for task in tasks:
            task.cancel()


async def connect_and_operate(config: Config) -> None:
    if IN_CLUSTER:
        kube_config.load_incluster_config()  # type: ignore[no-untyped-call]
    else:
        await kube_config.load_kube_config()  # type: ignore[no-untyped-call]
    async with ApiClient() as client:
        await operate(config, Kube(client))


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
