"""An execution's account with its endpoints, and the cost that its summary states."""

from collections.abc import Mapping
from dataclasses import replace

from evalrun.core.errors import InvalidInput
from evalrun.engines.account import Account
from evalrun.engines.base import BatchRecords, EngineConfig
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan
from evalrun.storage import uris
from evalrun.storage.records import RecordFolder
from evalrun_api.model import Endpoint
from evalrun_api.prices import Cost, Prices
from evalrun_api.spec import EvalRunSpec
from evalrun_api.summary import TokenUse

DIGITS = 10


def endpoints(spec: EvalRunSpec) -> dict[str, Endpoint]:
    """By role."""
    models = {"model": spec.model, "judge": spec.judge}
    return {role: model.endpoint for role, model in models.items() if model and model.endpoint}


def prices(spec: EvalRunSpec) -> dict[str, Prices]:
    return {role: endpoint.prices for role, endpoint in endpoints(spec).items() if endpoint.prices}


def check(spec: EvalRunSpec) -> None:
    if (spec.max_cost or spec.shared_cap) and (unpriced := endpoints(spec).keys() - prices(spec).keys()):
        fields = " and ".join(f"spec.{role}.endpoint.prices" for role in sorted(unpriced))
        raise InvalidInput(f"spec.maxCost needs {fields}.", "InvalidSpec")


def attached(config: EngineConfig, execution: Execution, plan: Plan, role: Role, shards: int) -> EngineConfig:
    """The config, with the files that an endpoint's engine shares with other pods."""
    check(execution.spec)  # a cap can be added after prepare
    if role in prices(execution.spec):
        config = replace(config, account=_account(execution, role, shards))
    if config.model.endpoint and config.model.endpoint.batch:
        # Beside the responses, so that any execution that may reuse those finds the batches too.
        folder = uris.join(execution.spec.output.uri, "batches", "v1", plan.pinned(role).key)
        config = replace(config, batches=BatchRecords(RecordFolder(execution.storage, folder), execution.id))
    return config


def cost(execution: Execution, stored: Mapping[str, TokenUse]) -> tuple[Cost | None, list[str]]:
    """With warnings. `stored` has, by role, the tokens of the responses that the execution stored."""
    spec, account = execution.spec, _account(execution, "model")
    if not account.prices.keys() & stored.keys():
        return None, []
    entries, costs, unconfirmed = list(account.entries().values()), dict[str, float](), 0.0
    for role in account.prices.keys() & stored.keys():
        own = [entry for entry in entries if entry.role == role]
        unlisted = 0.0
        if not endpoints(spec)[role].batch:  # a pod was killed, or the prices were added later
            unlisted = account.prices[role].of(
                max(0, stored[role].prompt - sum(entry.prompt_tokens for entry in own)),
                max(0, stored[role].output - sum(entry.output_tokens for entry in own)),
            )
        costs[role] = round(sum(map(account.cost, own)) + unlisted, DIGITS)
        unconfirmed += max(0, sum(map(account.most, own)) - costs[role])
    found = Cost(
        total=round(sum(costs.values()), DIGITS), unconfirmed=round(unconfirmed, DIGITS - 1), **costs
    )
    warnings = [
        f"The cost leaves out the {role}, whose endpoint has no prices."
        for role in sorted(endpoints(spec).keys() & stored.keys() - costs.keys())
    ]
    if found.unconfirmed:
        warnings.append(
            f"Up to {found.unconfirmed:.6g} more may be charged, for calls whose token counts are not known."
        )
    return found, warnings


def _account(execution: Execution, role: Role, shards: int = 1) -> Account:
    records = RecordFolder(execution.storage, execution.uri("spending"))
    spec, shared = execution.spec, None
    if cap := spec.shared_cap:
        folder = uris.join(spec.output.uri, "spending", execution.run.metadata.namespace, cap.name)
        shared = Account(RecordFolder(execution.storage, folder), {}, role, cap.max_cost)
    return Account(records, prices(spec), role, spec.max_cost, shards, shared)
