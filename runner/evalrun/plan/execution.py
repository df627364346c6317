"""One execution of a run: its spec, its storage, and where its files lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

from evalrun.engines.base import Engine, EngineConfig
from evalrun.models.pinning import PinnedModel
from evalrun.plan import api_keys
from evalrun.plan.api_keys import secret
from evalrun.storage import Storage, uris
from evalrun_api import reports
from evalrun_api.model import Model
from evalrun_api.spec import EvalRun, EvalRunSpec

Role = Literal["model", "judge"]
Reporter = Callable[[reports.Report], None]


class InMemory(Protocol):
    """The model of a Python call: weights that are loaded already, or a function."""

    def pin(self, execution: "Execution") -> PinnedModel: ...

    def start(self, config: EngineConfig) -> Engine: ...


@dataclass(frozen=True)
class Execution:
    run: EvalRun
    id: str
    origin: str = ""
    """For prepare: the execution whose responses this one may use as its own. See origins.py."""
    in_memory: InMemory | None = None

    @property
    def spec(self) -> EvalRunSpec:
        return self.run.spec

    @cached_property
    def storage(self) -> Storage:
        return Storage(self.spec.storage, secret(reports.MODEL_HUB_TOKEN))

    @property
    def run_folder(self) -> str:
        return uris.join(self.spec.output.uri, "runs", self.run.metadata.namespace, self.run.metadata.name)

    def uri(self, *names: str) -> str:
        return uris.join(self.run_folder, self.id, *names)

    def model(self, role: Role) -> Model:
        model = self.spec.judge if role == "judge" else self.spec.model
        assert model
        return model

    def gpus(self, role: Role) -> int:
        if role == "model" and self.in_memory:  # it stays on whatever device the caller chose
            return 0
        return (self.spec.judge_resources if role == "judge" else self.spec.infer_resources).gpus

    def all_gpus(self, role: Role) -> int:
        """Of one shard, on all its nodes."""
        return self.gpus(role) * (self.spec.nodes if role == "model" else 1)

    def model_storage(self, role: Role) -> Storage:
        token = secret(reports.JUDGE_HUB_TOKEN) if role == "judge" else None
        return Storage(self.spec.storage, token) if token else self.storage

    def api_key(self, role: Role) -> str | None:
        if role == "judge":
            return api_keys.of_judge(self.model(role), self.spec.model)
        return api_keys.of_model(self.model(role), self.spec.judge)
