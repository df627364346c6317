"""One cluster for the session, and a namespace and a bucket for each test."""

import contextlib
import itertools
import os
from urllib.parse import urlsplit

import pytest

from e2e.support import clusters, sums
from e2e.support.kubectl import CommandFailed, kubectl, watching
from e2e.support.prometheus import scraping
from e2e.support.spaces import Space
from tests.support import kstatus, needs, vllm
from tests.support.endpoint import ScriptedEndpoint
from tests.support.s3 import minio

os.environ.update(needs.QUIET_ENVIRONMENT)
_numbers = itertools.count(1)
_MARKERS = {
    "fast": "runs on the fast node",
    "real": "runs on a real node",
    "long": "left out of CI for its time",
    "chaos": "the many random faults of `make chaos`",
    "ci": "the part of the real node's tests that CI runs",
}


def pytest_addoption(parser):
    parser.addoption("--node", choices=["fast", "minicluster", "kind"], default="fast")
    parser.addoption("--seed", type=int, default=0, help="of the chaos tests")


def pytest_configure(config):
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (space := item.funcargs.get("space")):
        report.sections.append(("cluster", _evidence(space)))
    return report


def _evidence(space):
    commands = [
        ("get", "evalfleets,evalruns,jobs,pods,events", "-n", space.name),
        ("logs", "-n", space.name, "--selector=evalrun.dev/run", "--prefix", "--tail=40"),
        ("logs", "-n", clusters.SYSTEM, f"deployment/{clusters.OPERATOR}", "--tail=40"),
    ]
    parts = []
    for arguments in commands:
        with contextlib.suppress(CommandFailed):
            parts.append(kubectl(*arguments))
    return "\n".join(parts)


@pytest.fixture(scope="session")
def data():
    return needs.data_folder()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def scripted():
    with ScriptedEndpoint(handler=None) as server:
        yield server


@pytest.fixture(scope="session")
def served_model():
    """An emulated node is too slow for a real model, so it is served from this machine."""
    with vllm.serve(needs.BASE_MODEL) as url:
        yield url


@pytest.fixture(scope="session")
def cluster(request, s3, scripted):
    urls = [s3.url, scripted.url]
    if any("served_model" in item.fixturenames for item in request.session.items):
        urls.append(request.getfixturevalue("served_model"))
    ports = [urlsplit(url).port for url in urls]
    start = {
        "fast": clusters.with_fast_node,
        "minicluster": lambda: clusters.with_virtual_node(ports),
        "kind": lambda: clusters.with_kind_node(ports),
    }[request.config.getoption("--node")]
    with start() as cluster:
        cluster.install()
        yield cluster


@pytest.fixture(scope="session")
def prometheus(cluster, tmp_path_factory):
    """For the fast node, whose operator listens on this machine."""
    with scraping(cluster.metrics_port, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture(scope="session")
def history(cluster):
    versions = []
    kubectl("wait", "crds", "--all", "--for=condition=Established", "--timeout=5m")
    with contextlib.ExitStack() as stack:
        for plural in ("evalruns", "evalfleets"):
            path = f"/apis/evalrun.dev/v1alpha1/{plural}"
            stack.enter_context(watching(path, lambda _, body: versions.append(body)))
        yield versions


@pytest.fixture
def space(cluster, s3, history):
    """Afterwards, holds every status that the test's runs ever had to the kstatus rules."""
    space = Space(f"test-{next(_numbers)}", cluster, s3, history)
    yield space
    kubectl("delete", "evalfleets,evalruns", "--all", "--namespace", space.name)
    for run in space.history():
        kstatus.check(run)


@pytest.fixture
def adder(cluster, scripted):
    scripted.handler = model = sums.Adder(cluster.from_pods(scripted.url))
    yield model
    model.release()
