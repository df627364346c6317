import contextlib
import functools

import pytest

from tests.contract import models
from tests.contract.kinds import BY_NAME
from tests.contract.world import World
from tests.support.runs import run_stages_here


@pytest.fixture(scope="package")
def worlds(tmp_path_factory):
    with contextlib.ExitStack() as servers:

        @functools.cache
        def made(name):
            world = World(BY_NAME[name], tmp_path_factory.mktemp("world"))
            servers.enter_context(world.server)
            return world

        yield made


@pytest.fixture
def world(worlds, kind, monkeypatch, tmp_path_factory):
    """A kind's store outlives a test, so each edit also meets what the earlier ones left."""
    world = worlds(kind)
    run_stages_here(monkeypatch)
    monkeypatch.syspath_prepend(world.folder)
    if kind == "lm_eval":
        monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.getbasetemp() / "datasets")
    world.server.handler = models.erratic(world.kind)
    return world
