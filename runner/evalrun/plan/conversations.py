"""What a plan's folder keeps of its conversations."""

from evalrun.cache.responses import ResponseCache
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan, file_uri

NEEDS = "turns"
"""A folder with an empty file for each folder of turns that the plan replays."""


def store(execution: Execution, plan: Plan, role: Role) -> ResponseCache:
    """Of those that have ended. Tools and scorers had a part in them, so they serve this plan alone."""
    return ResponseCache(execution.storage, file_uri(execution, plan), role)


def note_need(execution: Execution, plan: Plan, folder_name: str) -> None:
    execution.storage.write(file_uri(execution, plan, NEEDS, folder_name), b"")
