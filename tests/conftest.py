import os
import uuid

import pytest
from hypothesis import settings

from tests.support import needs

os.environ.update(needs.QUIET_ENVIRONMENT)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# Below tests/, the starts of the paths that `make test` leaves to `make test-slow`.
SLOW = (
    "answers/test_known",
    "answers/test_odd",
    "benchmarks/",
    "cache/test_index",
    "code/test_known",
    "code/test_stdin",
    "contract/",
    "conversations/",
    "datasets/test_fuzz",
    "deploy/test_private",
    "deploy/test_release",
    "docs/",
    "engines/",
    "evaluators/",
    "inspect_tasks/",
    "integrations/",
    "launch/",
    "metrics/arena/",
    "metrics/test_known",
    "models/test_raw",
    "results/test_failed",
    "results/test_setups",
    "results/test_trackers",
    "stages/test_cost",
    "stages/test_early",
    "stages/test_faults",
    "stages/test_nodes",
    "stages/test_reuse",
    "storage/",
    "tasks/test_dialogues",
    "tasks/test_endings",
    "tasks/test_images",
    "tasks/test_prompts",
    "viewer/",
)
QUICK_AMONG_THEM = ("engines/test_openai", "launch/test_suites", "launch/test_yaml")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        path = item.nodeid.removeprefix("tests/")
        runs_a_model = any(map(item.get_closest_marker, ("model", "vllm")))
        if runs_a_model or (path.startswith(SLOW) and not path.startswith(QUICK_AMONG_THEM)):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def data():
    return needs.data_folder()


@pytest.fixture
def bench(tmp_path):
    from tests.support.runs import Workbench

    return Workbench(tmp_path)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.support.s3 import minio

    with minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URI of a new bucket, with the AWS variables set for it."""
    from tests.support.s3 import CREDENTIALS

    for name, value in (CREDENTIALS | {"AWS_ENDPOINT_URL": s3_server.url}).items():
        monkeypatch.setenv(name, value)
    name = uuid.uuid4().hex
    s3_server.client().create_bucket(Bucket=name)
    return f"s3://{name}"
