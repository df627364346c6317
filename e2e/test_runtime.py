"""The operator's I/O, part by part, on the real API server, with the operator stopped and no pods."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys

import pytest
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config import load_kube_config

from e2e.support.kubectl import WAIT_SECONDS, apply, eventually
from e2e.support.relay import Relay, in_background
from e2e.support.spaces import ready
from evalrun.core.errors import InvalidInput
from evalrun.launch import cluster as submitting
from evalrun_operator.config import Config, LeaseRef
from evalrun_operator.fleet.controller import FleetController
from evalrun_operator.objects import ObjectKey
from evalrun_operator.run import controller as run_controller
from evalrun_operator.run.controller import RunController
from evalrun_operator.runtime import kube as kube_module
from evalrun_operator.runtime import lease as lease_module
from evalrun_operator.runtime.kube import CONFIG_MAPS, LEASES, RUNS, ApiError, Kube
from evalrun_operator.runtime.lease import Lease
from evalrun_operator.runtime.metrics import Metrics
from evalrun_operator.runtime.work_queue import WorkQueue
from tests.support import bad_specs
from tests.support.reconciling import RUNNER

pytestmark = pytest.mark.fast
# No such account exists, so the Job controller can make no pod.
NO_POD = {"serviceAccountName": "absent"}
EVALUATORS = [bad_specs.EVALUATOR]
WATCH = """
import asyncio, sys
from evalrun_operator.runtime.watches import watch

def show(*words):
    print(*words, flush=True)

asyncio.run(watch(sys.argv[1], lambda key, how: show("run", *key, how), lambda key: show("fleet", *key)))
"""


@pytest.fixture(scope="module", autouse=True)
def _without_operator(cluster):
    cluster.scale_operator(0)
    yield
    cluster.scale_operator(1)


@pytest.fixture
def relay(cluster):
    with in_background(Relay(cluster.fast_node.relay.target_port)) as server:
        yield server


@pytest.fixture
def done():
    """Runs a coroutine on the test's one event loop. Tasks on that loop move only meanwhile."""
    with asyncio.Runner() as runner:
        yield lambda awaitable: runner.run(asyncio.wait_for(awaitable, WAIT_SECONDS))


@pytest.fixture
def connect(done):
    async def client(relay):
        settings = Configuration()
        await load_kube_config(os.environ["KUBECONFIG"], client_configuration=settings)
        if relay:
            settings.host = f"https://127.0.0.1:{relay.port}"
        return Kube(await stack.enter_async_context(ApiClient(settings)))

    stack = contextlib.AsyncExitStack()
    yield lambda relay=None: done(client(relay))
    done(stack.aclose())


def controller_of(kind, space, kube, metrics=None):
    lease = {"namespace": space.name, "name": "lease"}
    return kind(kube, Config(runner=RUNNER, port=0, lease=lease, namespace=space.name), metrics or Metrics())


@pytest.fixture
def runs(space, connect):
    return controller_of(RunController, space, connect())


def new_run(space, name="run", pod=NO_POD):
    return space.run(name, model={"name": "org/model"}, evaluators=EVALUATORS, pod=pod)


def key(run):
    return ObjectKey(run.space.name, run.name)


def stored(run):
    return json.loads(run.space.kubectl("get", run.kind, run.name, "--output=json"))


def children(space):
    return [
        (each["kind"], each["metadata"]["name"])
        for each in space.items("configmaps,jobs", "-levalrun.dev/run")
    ]


async def until(holds):
    while not await holds():
        await asyncio.sleep(0.05)


def test_a_list_comes_whole_from_its_pages(space, connect, done, monkeypatch):
    monkeypatch.setattr(kube_module, "PAGE_SIZE", 2)
    kube = connect()
    for name in "abcdef":
        metadata = {"name": name, "labels": {"wanted": "no" if name == "c" else "yes"}}
        done(kube.create(CONFIG_MAPS, space.name, {"metadata": metadata}))

    async def names():
        listed = kube.items(CONFIG_MAPS, space.name, label_selector="wanted=yes")
        return [each["metadata"]["name"] async for each in listed]

    assert done(names()) == list("abdef")


def test_what_exists_or_is_gone_already_is_an_error_only_for_create(space, connect, done):
    kube, body = connect(), {"metadata": {"name": "once"}}
    for _ in range(2):
        done(kube.ensure(CONFIG_MAPS, space.name, body))
    with pytest.raises(ApiError, match=r'^409: configmaps "once" already exists$'):
        done(kube.create(CONFIG_MAPS, space.name, body))
    for _ in range(2):
        done(kube.delete(CONFIG_MAPS, space.name, "once"))
    assert done(kube.get(CONFIG_MAPS, space.name, "once")) is None


def test_a_call_that_gets_no_answer_gives_up(connect, relay, done, monkeypatch):
    kube = connect(relay)
    assert done(kube.get(RUNS, "default", "absent")) is None
    monkeypatch.setattr(kube_module, "TIMEOUT_SECONDS", 0.3)
    relay.deafen_open_connections()

    async def outcome():
        call = asyncio.create_task(kube.get(RUNS, "default", "absent"))
        await asyncio.wait([call], timeout=10)
        return call.exception()

    assert isinstance(done(outcome()), TimeoutError)


def test_one_of_many_gets_the_lease_and_its_release_spares_the_next_the_wait(space, connect, done):
    kube = connect()
    leases = [Lease(kube, LeaseRef(namespace=space.name, name="lease")) for _ in range(5)]

    async def race():
        won = await asyncio.gather(*(lease.try_to_hold() for lease in leases))
        return [lease for lease, has_won in zip(leases, won, strict=True) if has_won]

    (first,) = done(race())
    leases.remove(first)
    done(leases[0].release())
    assert done(race()) == []
    done(first.release())
    assert len(done(race())) == 1


def test_a_leader_that_is_cut_off_stops_before_the_next_begins(space, connect, relay, done, monkeypatch):
    monkeypatch.setattr(lease_module, "TRY_SECONDS", 0.1)
    ref, kube = LeaseRef(namespace=space.name, name="lease"), connect()
    leader, standby, renewals, order = Lease(connect(relay), ref), Lease(kube, ref), set(), []

    async def was_renewed_twice():
        renewals.add((await kube.get(LEASES, space.name, "lease"))["spec"]["renewTime"])
        return len(renewals) > 2 or order

    async def note(awaitable, event):
        await awaitable
        order.append(event)

    async def story():
        assert await leader.try_to_hold()
        async with asyncio.TaskGroup() as group:
            group.create_task(note(leader.hold(), "stops"))
            group.create_task(note(standby.acquire(), "begins"))
            await until(was_renewed_twice)
            assert order == []
            # A fifth of the real times, once the leader has renewed under them.
            monkeypatch.setattr(lease_module, "HOLD_SECONDS", lease_module.HOLD_SECONDS // 5)
            renewals.clear()
            await until(was_renewed_twice)
            monkeypatch.setattr(lease_module, "LEASE_SECONDS", lease_module.LEASE_SECONDS // 5)
            relay.deafen_open_connections()

    done(story())
    assert order == ["stops", "begins"]
    assert not done(leader.try_to_hold())


def test_a_change_names_the_run_or_fleet_that_it_concerns(space, runs, done, tmp_path):
    def seen(line):
        eventually(lambda: line in output.read_text().splitlines(), line, pause=0.05)

    def job(name, labels, annotations):
        pod = {"restartPolicy": "Never", "containers": [{"name": "stage", "image": "none"}]}
        metadata = {"name": name, "namespace": space.name, "labels": labels, "annotations": annotations}
        spec = {"suspend": True, "template": {"spec": pod}}
        apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})

    early, output, ours = new_run(space, "early"), tmp_path / "changes", {"evalrun.dev/run-uid": "uid"}
    # kopf would prefer the cluster that these tests themselves run in.
    environment = {name: value for name, value in os.environ.items() if name != "KUBERNETES_SERVICE_HOST"}
    with (
        output.open("w") as file,
        subprocess.Popen([sys.executable, "-c", WATCH, space.name], stdout=file, env=environment) as process,
    ):
        try:
            seen(f"run {space.name} early new")
            done(runs.acknowledge(key(early)))
            seen(f"run {space.name} early urgent")
            job("foreign", {}, {"evalrun.dev/run-name": "foreign"})
            job("stage", ours, {"evalrun.dev/run-name": "owner"})
            job("scan", ours, {"evalrun.dev/fleet-name": "scanned"})
            space.fleet("team", {"evaluators": EVALUATORS}, models=[{"name": "org/model"}])
            for line in (
                f"run {space.name} owner routine",
                f"fleet {space.name} scanned",
                f"fleet {space.name} team",
            ):
                seen(line)
        finally:
            process.kill()
    assert "foreign" not in output.read_text()
    assert "finalizers" not in stored(early)["metadata"]


def test_a_resync_finds_what_came_changed_or_went_unwatched(space, runs, done):
    quiet, edited, deleted = (new_run(space, name) for name in ("quiet", "edited", "deleted"))
    for run in (quiet, edited, deleted):
        done(runs.reconcile(key(run)))
    assert done(runs.out_of_date()) == set()
    edited.apply(suspend=True)
    space.kubectl("delete", "evalrun", "deleted")
    missed = {key(edited), key(deleted), key(new_run(space, "new"))}
    assert done(runs.out_of_date()) == missed
    for each in missed:
        done(runs.reconcile(each))
    assert done(runs.out_of_date()) == set()


def test_the_queue_sits_out_an_outage_of_the_api_server(space, connect, relay, done, caplog):
    run, kube = new_run(space), connect()
    queue = WorkQueue(controller_of(RunController, space, connect(relay)).reconcile)

    async def has_failed():
        return "trying again" in caplog.text

    async def has_job():
        return "job" in (await kube.get(RUNS, *key(run)))["status"]

    async def story():
        relay.fault = "down"
        queue.add(key(run))
        worker = asyncio.create_task(queue.work())
        await until(has_failed)
        assert not await has_job()
        relay.fault = None
        await until(has_job)
        worker.cancel()

    done(story())


def test_a_job_comes_with_its_manifest_and_both_go_on_suspending(space, runs, done):
    def refusal():
        done(runs.reconcile(key(run)))
        return ready(stored(run)["status"])["reason"] == "PodRefused"

    run = new_run(space)
    eventually(refusal, "the Job's warning to reach the status", pause=0.1)
    before = stored(run)
    name = before["status"]["job"]
    assert children(space) == [("ConfigMap", name), ("Job", name)]
    done(runs.reconcile(key(run)))
    assert stored(run)["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]
    done(runs.reconcile(key(run.apply(suspend=True))))
    assert children(space) == []
    events = space.items("events", "--field-selector=involvedObject.kind=EvalRun")
    assert sorted((event["reason"], event["type"]) for event in events) == [
        ("Pending", "Normal"),
        ("PodRefused", "Warning"),
        ("Suspended", "Normal"),
    ]


def test_a_typo_in_a_volume_fails_the_run_and_leaves_nothing(space, runs, done):
    run = new_run(space, pod=NO_POD | {"volumes": [{"name": "cache", "emptyDirr": {}}]})
    done(runs.reconcile(key(run)))
    status = stored(run)["status"]
    assert (status["phase"], ready(status)["reason"]) == ("Failed", "JobRefused")
    assert "emptyDirr" in ready(status)["message"]
    assert children(space) == []


def test_no_status_is_written_under_a_spec_that_changed_meanwhile(space, runs, done, monkeypatch):
    run, observe = new_run(space), run_controller.observe

    def observe_during_an_edit(*arguments):
        run.apply(shards=2)
        return observe(*arguments)

    monkeypatch.setattr(run_controller, "observe", observe_during_an_edit)
    assert done(runs.reconcile(key(run))) == 0
    assert stored(run)["status"] == {"observedGeneration": -1}


def test_a_fleet_creates_replaces_and_deletes_its_runs_and_its_series_end_with_it(space, connect, done):
    def after(fleet):
        done(fleets.reconcile(key(fleet)))
        return {run["spec"]["model"]["name"]: run["spec"]["shards"] for run in space.items("evalruns")}

    def active_runs():
        labels = {"namespace": space.name, "fleet": "team", "state": "active"}
        return metrics.registry.get_sample_value("evalrun_fleet_runs", labels)

    fleets = controller_of(FleetController, space, connect(), metrics := Metrics())
    fleet = space.fleet(
        "team", {"evaluators": EVALUATORS}, models=[{"name": "one"}, {"name": "two"}], maxConcurrent=2
    )
    assert after(fleet) == {"one": 1, "two": 1}
    template = fleet.spec["template"] | {"shards": 2}
    assert after(fleet.apply(template=template, models=[{"name": "two"}])) == {"two": 2}
    assert (active_runs(), done(fleets.out_of_date())) == (1, {key(fleet)})
    space.kubectl("delete", "evalfleet", "team")
    done(fleets.reconcile(key(fleet)))
    assert (active_runs(), done(fleets.out_of_date())) == (None, set())


def test_submitting_again_changes_nothing_and_a_refusal_names_its_cause(space):
    address = submitting.Address("EvalRun", space.name, "run")
    body = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "metadata": {"name": "run"}}
    for _ in range(2):
        submitting.apply(address, body | {"spec": bad_specs.spec()})
    assert [run["metadata"]["generation"] for run in space.items("evalruns")] == [1]
    with pytest.raises(InvalidInput, match=r"refuses EvalRun run \(422\).*spec\.shards"):
        submitting.apply(address, body | {"spec": bad_specs.spec(shards=0)})
    with pytest.raises(InvalidInput, match=r'\(404\).*"absent" not found'):
        submitting.results_uri(space.name, "absent")
    with pytest.raises(TimeoutError, match="no operator has seen it"):
        submitting.wait(address, timeout=0)
