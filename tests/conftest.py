import os
import uuid

import pytest
from hypothesis import settings

from tests.support import needs

os.environ.update(needs.QUIET_ENVIRONMENT)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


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
