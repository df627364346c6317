"""What an administrator does: replicas, limits, a namespaced install, the viewer, upgrades."""

import json
import re
import shutil
import signal
import urllib.request

import pytest

from e2e.support import sums
from e2e.support.clusters import CHART, OPERATOR, SYSTEM
from e2e.support.kubectl import apply, command, eventually, get, kubectl
from e2e.support.spaces import ready, scores, variables
from tests.support import endpoint
from tests.support.needs import QUIET_ENVIRONMENT
from tests.support.runs import command as evalrun
from tests.support.s3 import CREDENTIALS, free_port
from tests.support.viewer import viewer as viewing

pytestmark = pytest.mark.fast
SUMS = {("sums", "exact_match"): sums.SCORE}
TOKEN = "open-sesame-open-sesame"


@pytest.fixture
def restored(cluster):
    yield
    cluster.install()


def recorded_run(space, name="run", **fields):
    return space.run(name, evaluators=[sums.evaluator(space, recorded=True)], **fields)


def probe(space):
    spec = space.spec(evaluators=[sums.evaluator(space, recorded=True)])
    return {
        "apiVersion": "evalrun.dev/v1alpha1",
        "kind": "EvalRun",
        "metadata": {"name": "probe"},
        "spec": spec,
    }


def holder():
    return get("lease", OPERATOR, "-n", SYSTEM)["spec"]["holderIdentity"]


def test_a_second_replica_stands_by_and_takes_over_when_the_first_hangs(space, adder):
    """On the fast node replicas would share a port, so the second is a bare pod with another."""
    node, (first,) = space.cluster.fast_node, space.cluster.operator_pods()
    leader, port = eventually(holder, "a leader"), free_port()
    spec = json.loads(json.dumps(first["spec"]).replace(str(space.cluster.metrics_port), str(port)))
    second = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "second"}, "spec": spec}
    kubectl("create", "-n", SYSTEM, "-f", "-", stdin=json.dumps(second))
    try:
        adder.hold_after(2)
        run = space.run(model=adder.spec(), evaluators=[sums.evaluator(space)])
        run.wait_for("Inferring")
        assert (holder(), b"leading" in node.log(SYSTEM, "second")) == (leader, False)
        (hung := node.pod(SYSTEM, first["metadata"]["name"])).signal(signal.SIGSTOP)
        adder.release()
        assert scores(run.wait_until_ready()) == SUMS
        assert holder() != leader
        hung.signal(signal.SIGCONT)
        eventually(lambda: b"standing by" in hung.log.read_bytes(), "the first to stand down")
        eventually(lambda: space.cluster.scrape() and not space.series("evalrun_score"), "its series to go")
    finally:
        node.pod(SYSTEM, first["metadata"]["name"]).signal(signal.SIGCONT)
        kubectl("delete", "pod", "second", "-n", SYSTEM)
    eventually(lambda: space.series("evalrun_score"), "the first to lead again")


def test_an_upgrade_in_mid_run_loses_nothing_and_an_uninstall_deletes_nothing(
    space, adder, tmp_path, restored
):
    """The runs begin under a CRD that lacks stallSeconds, and the upgrade brings it with its default."""
    earlier = shutil.copytree(CHART, tmp_path / "chart")
    definition = earlier / "templates/crd-evalruns.yaml"
    definition.write_text(re.sub(r"( +)stallSeconds:\n(\1 .*\n)+", "", definition.read_text()))
    space.cluster.install(earlier)
    eventually(
        lambda: "stallSeconds" not in apply(probe(space), "--dry-run=server")["spec"], "the earlier CRD"
    )
    finished = recorded_run(space, "finished")
    before = finished.wait_until_ready()
    adder.hold_after(4)
    running = space.run("running", model=adder.spec(), evaluators=[sums.evaluator(space)])
    running.wait(lambda status: status.get("progress", {}).get("done") == 4, "half of it")
    secret = CREDENTIALS | {"token": TOKEN}
    kubectl(
        "create",
        "secret",
        "generic",
        "view",
        "-n",
        SYSTEM,
        *(f"--from-literal={k}={v}" for k, v in secret.items()),
    )
    viewer = {
        "enabled": True,
        "uri": f"s3://{space.name}/results",
        "tokenSecret": "view",
        "storageSecret": "view",
    }
    viewer |= {"port": free_port(), "env": variables(QUIET_ENVIRONMENT | {"AWS_ENDPOINT_URL": space.s3.url})}
    leader = holder()
    space.cluster.install(limits={"images": ["ours/*"]}, viewer=viewer)
    eventually(lambda: holder() not in ("", leader), "the new operator")
    adder.release()
    assert (scores(running.wait_until_ready()), len(adder.requests)) == (SUMS, sums.ROWS)
    assert [run["spec"]["stallSeconds"] for run in space.items("evalruns")] == [600, 600]
    assert finished.statuses()[-1] == before
    refused = recorded_run(space, "refused", stages={"score": {"image": "theirs/miner"}}).wait_until_failed()
    assert (refused["reason"], "theirs/miner" in refused["message"]) == ("NotAllowed", True)
    request = urllib.request.Request(
        f"http://127.0.0.1:{viewer['port']}/", headers={"Authorization": f"Bearer {TOKEN}"}
    )
    eventually(lambda: "Serving" in kubectl("logs", "-n", SYSTEM, "deployment/evalrun-viewer"), "the viewer")
    eventually(lambda: b"0.7500" in urllib.request.urlopen(request).read(), "the score in the viewer")
    command("helm", "uninstall", "evalrun", "--namespace", SYSTEM, "--wait")
    assert len(space.items("evalruns")) == 3
    assert finished.summary()["evaluators"]["sums"]["rows"] == sums.ROWS


def test_a_namespaced_install_needs_no_cluster_wide_rights(space, restored):
    space.cluster.scale_operator(0)
    space.create(
        "Role",
        "owner",
        "rbac.authorization.k8s.io/v1",
        rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
    )
    space.kubectl("create", "rolebinding", "owner", "--role=owner", "--user=owner")
    values = {"namespaced": True, "crds": {"install": False}, "metrics": {"port": free_port()}}
    space.cluster.helm("team", space.name, flags=["--kube-as-user=owner"], **values)
    try:
        assert ready(recorded_run(space).wait_until_ready())["status"] == "True"
        assert "forbidden" not in space.kubectl("logs", "deployment/team-operator").lower()
    finally:
        command("helm", "uninstall", "team", "--namespace", space.name)


def test_commands_take_a_runs_name_and_a_recreated_run_shows_no_old_score(
    space, adder, monkeypatch, tmp_path
):
    for name, value in (CREDENTIALS | {"AWS_ENDPOINT_URL": space.s3.url}).items():
        monkeypatch.setenv(name, value)
    recorded_run(space).wait_until_ready()
    name = f"{space.name}/run"
    assert evalrun("export", name, "-o", tmp_path / "run.md").code == 0
    assert "1.0000" in (tmp_path / "run.md").read_text()
    assert (
        evalrun("compare", name, name, "--json").summary["evaluators"]["sums"]["exact_match"]["pairs"]
        == sums.ROWS
    )
    with viewing(name) as url:
        assert b"1.0000" in urllib.request.urlopen(url).read()
    space.kubectl("delete", "evalrun", "run")
    assert "not found" in evalrun("export", "run").refusal()
    adder.hold_after(0)
    again = space.run(model=adder.spec(), evaluators=[sums.evaluator(space)])
    uid = space.items("evalruns")[0]["metadata"]["uid"]
    eventually(lambda: adder.requests, "the new run's first request")
    assert "has no results" in evalrun("export", name).refusal()
    assert not any("scores" in body["status"] for body in space.history() if body["metadata"]["uid"] == uid)
    eventually(
        lambda: "Waiting for replies from" in ready(again.statuses()[-1])["message"], "the wait to show"
    )
    assert space.series("evalrun_score") == []


def test_a_planted_secret_shows_nowhere(space, scripted):
    """The endpoint quotes the key that it refuses, as real ones do."""
    planted = "sk-planted-0123456789abcdef"
    scripted.handler = lambda request: endpoint.error(
        401, f"Incorrect API key: {request.headers['Authorization']}"
    )
    space.secret("key", token=planted)
    model = {
        "name": "m",
        "endpoint": {"url": scripted.url, "apiKeySecretRef": {"name": "key", "key": "token"}},
    }
    assert (
        "API key" in space.run(model=model, evaluators=[sums.evaluator(space)]).wait_until_failed()["message"]
    )
    assert planted in scripted.requests[-1].headers["Authorization"]
    stored = space.bucket.list_objects_v2(Bucket=space.name)["Contents"]
    seen = [
        space.kubectl("get", "evalruns,jobs,pods,events,configmaps", "--output=json"),
        space.kubectl("logs", "--selector=evalrun.dev/run", "--tail=-1"),
        kubectl("logs", "-n", SYSTEM, f"deployment/{OPERATOR}"),
        space.cluster.scrape(),
        *(space.read(each["Key"]) for each in stored if each["Key"].endswith(".json")),
    ]
    assert not [text for text in seen if planted in text or CREDENTIALS["AWS_SECRET_ACCESS_KEY"] in text]
