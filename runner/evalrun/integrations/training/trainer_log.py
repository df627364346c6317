"""Scores into the Trainer's log, and on to the trackers that it reports to."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

from transformers.trainer_callback import CallbackHandler

from evalrun.integrations.training.standing import Standing
from evalrun.results import digest
from evalrun_api.status import EvalRunStatus
from evalrun_api.summary import Summary

PREFIX = "eval/"
# These turn "eval_" into "eval/", and put "train/" before every other key.
_RENAMING = {f"{name}Callback" for name in ("Wandb", "TensorBoard", "Trackio", "Comet", "SwanLab", "Neptune")}


class TrainerLog:
    """Trainer.log would clear should_log, and so move the points of the loss curve."""

    def __init__(self, args: Any, state: Any) -> None:
        self._args, self._state = args, state
        # The Trainer gives a callback no way to log. Its handler of callbacks is among our callers.
        callers = (each.frame.f_locals.get("self") for each in inspect.stack(0)[1:])
        self._handler: Any = next((each for each in callers if isinstance(each, CallbackHandler)), None)
        self.is_training = True

    def earlier(self) -> Iterator[tuple[str, int]]:
        """The label and step of each score that a resumed training brought along."""
        for entry in self._state.log_history:
            for label in {key.split("/")[1] for key in entry if key.startswith(PREFIX)}:
                yield label, entry["step"]

    def standings(self) -> dict[int, Standing]:
        scored = (entry for entry in self._state.log_history if any(key.startswith(PREFIX) for key in entry))
        return {entry["step"]: Standing.read(entry) for entry in scored}

    def add(
        self, step: int, epoch: float, result: Summary | EvalRunStatus, standing: Standing, control: Any
    ) -> None:
        logged = {key for entry in self._state.log_history if entry["step"] == step for key in entry}
        scores = {name: value for name, value in _figures(result).items() if PREFIX + name not in logged}
        state = copy.copy(self._state)
        state.global_step, state.epoch = step, epoch
        logs = {PREFIX + name: value for name, value in scores.items()} | {"epoch": epoch}
        self._state.log_history.append(logs | standing.entries | {"step": step})
        for callback in self._handler.callbacks if self._handler else ():
            kinds = {kind.__name__ for kind in type(callback).__mro__}
            if "MLflowCallback" in kinds and not self.is_training:  # it would start another run
                continue
            renamed = {f"eval_{name}": value for name, value in scores.items()}
            one = copy.copy(self._handler)
            one.callbacks = [callback]
            one.call_event(
                "on_log", self._args, state, control, logs=dict(renamed if kinds & _RENAMING else logs)
            )


def _figures(result: Summary | EvalRunStatus) -> dict[str, float]:
    listed = digest.of(result).scores if isinstance(result, Summary) else result.scores
    estimates: dict[str, Any] = {f"{each.evaluator}/{each.metric}": each for each in listed}
    for label, scored in result.evaluators.items() if isinstance(result, Summary) else ():
        estimates |= {
            f"{label}/{name}": each for name, each in scored.metrics.items()
        }  # a status has a limit
    parts = (("", "value"), (".low", "low"), (".high", "high"))
    figures = {name + end: getattr(each, part) for name, each in estimates.items() for end, part in parts}
    return {name: value for name, value in figures.items() if value is not None}
