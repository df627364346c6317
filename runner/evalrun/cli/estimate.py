"""`evalrun estimate`."""

import json
from pathlib import Path

from evalrun.cli import display
from evalrun.launch import local, manifest
from evalrun.launch.fleet import local as fleets
from evalrun.plan import origins, spending
from evalrun.results import formatting
from evalrun.stages import estimate
from evalrun.stages.estimate import FleetEstimate, RunEstimate
from evalrun.stages.estimate.counts import Needs
from evalrun_api.fleet import arena
from evalrun_api.fleet.expansion import Expansion
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.spec import EvalRun


def main(file: Path, as_json: bool) -> int:
    loaded = manifest.load_any(file)
    manifest.make_importable(file)
    found = _of_fleet(loaded) if isinstance(loaded, EvalFleet) else _of_run(loaded)
    if as_json:
        print(json.dumps(found.model_dump(), indent=2))
    else:
        _show(found)
    return 0


def _of_run(run: EvalRun) -> RunEstimate:
    execution, _ = local.resumed_or_new(local.for_this_machine(run))
    return estimate.run(origins.settle(execution))


def _of_fleet(fleet: EvalFleet) -> FleetEstimate:
    members, template = Expansion(fleet, fleets.find_checkpoints(fleet)).members(), fleet.spec.template
    runs = {member.name: _of_run(fleets.manifest_of(fleet, member)) for member in members}
    unknown = ["The arena's verdicts are not counted: they depend on all models' replies."] * bool(
        arena.labels(template)
    )
    caps = [fleet.spec.max_cost] if fleet.spec.max_cost else []
    if template.max_cost and not fleet.spec.checkpoints:
        caps.append(template.max_cost * (len(runs) + len(unknown)))
    found = FleetEstimate.of(runs, unknown, "judge" in spending.endpoints(template), min(caps, default=None))
    later = ["Checkpoints that are not there yet are not counted."] * bool(fleet.spec.checkpoints)
    return found.model_copy(update={"notes": [*found.notes, *later]})


def _show(found: RunEstimate) -> None:
    headers = "Requests", "Stored", "Missing", "Prompt tokens", "Most output tokens"
    table = display.table("For", *headers, numbers_from=1)
    for name, run in found.runs.items() if isinstance(found, FleetEstimate) else [("", found)]:
        for role, needs in (("model", run), ("judge", run.judge)):
            if needs:
                table.add_row(f"{name} {role}".strip(), *_cells(needs))
    console = display.console()
    console.print(table)
    lines = ["", *found.notes]
    if found.max_cost is not None:
        lines.append(f"It costs at most {found.max_cost:.6g}{', the judge included' * bool(found.judge)}.")
    if (most := found.max_cost_if_thinking or 0) > (found.max_cost or 0):
        lines.append(f"If a model turns out to think, it gets a budget for that, and the most is {most:.6g}.")
    if found.cost_cap is not None and found.cost_cap < most:
        lines.append(f"maxCost stops it at {found.cost_cap:g}, which may be before its end.")
    console.print(formatting.inert("\n".join(lines)), soft_wrap=True)


def _cells(needs: Needs) -> list[str]:
    total, missing = needs.requests.total, needs.requests.missing
    prompt = f"{'' if needs.prompt_tokens_exact else 'about '}{needs.prompt_tokens}"
    output = "unknown" if needs.max_output_tokens is None else str(needs.max_output_tokens)
    return [str(total), str(total - missing), str(missing), prompt, output]
