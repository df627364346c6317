"""Logs results to MLflow. The server is asked what it has, so nothing is logged twice."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import count
from pathlib import Path

from mlflow.entities import Metric, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracking import MlflowClient

from evalrun.core.errors import InvalidInput
from evalrun.results import reader, sinks
from evalrun.results.trackers import content
from evalrun.results.trackers.content import Delivery, serve
from evalrun_api.summary import Summary
from evalrun_api.trackers import Mlflow


def send(delivery: Delivery, summary: Summary) -> bool:
    settings = delivery.output.mlflow
    assert settings
    client = MlflowClient(settings.tracking_uri)
    run = (
        client.get_run(settings.run_id) if settings.run_id else _own_run(client, delivery, settings, summary)
    )
    run_id, origin = run.info.run_id, summary.provenance
    step, points = origin.step or 0, content.points(summary)

    def is_new(key: str) -> bool:
        history = client.get_metric_history(run_id, key) if key in run.data.metrics else []
        earlier = [each for each in history if each.step == step]
        return not earlier or bool(max(earlier, key=lambda each: each.timestamp).value != points[key])

    with ThreadPoolExecutor(8) as pool:
        new = [key for key, is_due in zip(points, pool.map(is_new, points), strict=True) if is_due]
    folder = "evalrun" if origin.step is None else f"evalrun/step-{step}"
    stored = set() if new else {Path(each.path).name for each in client.list_artifacts(run_id, folder)}
    if reader.SUMMARY_FILE in stored:
        return False
    finished = round(1000 * datetime.fromisoformat(origin.finished_at).timestamp())
    metrics = [Metric(key, points[key], finished, step) for key in new]
    client.log_batch(run_id, metrics, tags=[RunTag(*fact) for fact in content.facts(summary).items()])
    if not settings.run_id:
        client.set_terminated(run_id)
    files = {
        reader.REPORT_FILE: delivery.report(summary),
        reader.SUMMARY_FILE: sinks.as_json(summary).encode(),
    }
    with tempfile.TemporaryDirectory() as local:
        for name, data in files.items():  # the summary comes last, and marks the result as whole
            if data:
                Path(local, name).write_bytes(data)
                client.log_artifact(run_id, str(Path(local, name)), folder)
    return True


def _own_run(client: MlflowClient, delivery: Delivery, settings: Mlflow, summary: Summary) -> Run:
    """MLflow cannot make a run only if there is none, so pods that end together agree through the storage."""
    destination, experiment = content.destination(settings, summary), _experiment(client, settings.experiment)
    tags = {"evalrun.key": destination.key}
    # By the experiment's id, since a laptop and a pod may reach one server by different addresses.
    records = delivery.records("mlflow", experiment, destination.key)
    taken, made = records.names(), None
    for number in map(str, count()):  # a later number stands in for a run that was deleted
        if number in taken:
            record = records.read(number)
        else:
            made = made or client.create_run(experiment, tags=tags, run_name=destination.name)
            record = records.write_once(
                number, json.dumps({"formatVersion": 1, "runId": made.info.run_id}).encode()
            )
        if run := _living(client, json.loads(record)["runId"]):
            if made and made.info.run_id != run.info.run_id:
                client.delete_run(made.info.run_id)
            return run
    raise AssertionError


def _living(client: MlflowClient, run_id: str) -> Run | None:
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return run if run.info.lifecycle_stage == "active" else None


def _experiment(client: MlflowClient, name: str) -> str:
    if not (found := client.get_experiment_by_name(name)):
        try:
            return str(client.create_experiment(name))
        except MlflowException:  # another pod may have been first
            if not (found := client.get_experiment_by_name(name)):
                raise
    if found.lifecycle_stage != "active":
        raise InvalidInput(f"the experiment {name} is deleted; restore it, or name another")
    return str(found.experiment_id)


if __name__ == "__main__":
    serve(send)
