"""Evaluation inside transformers' Trainer. See docs/guide/training.md."""

import copy
import inspect
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import distributed
from transformers import TrainerCallback
from transformers.trainer_callback import CallbackHandler

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.integrations.training.schedule import Interval, Schedule
from evalrun.integrations.training.standing import Standing
from evalrun.integrations.training.submissions import Submissions
from evalrun.launch.evaluate import in_memory
from evalrun.launch.in_memory import runner
from evalrun.launch.in_memory.arguments import Evaluators, Output
from evalrun.results import digest, formatting
from evalrun.results.notebook import ShownSummary
from evalrun_api.fleet.intervals import Counts
from evalrun_api.spec import EvalRun
from evalrun_api.status import EvalRunStatus
from evalrun_api.summary import Summary

log = logging.getLogger(__name__)
_PREFIX = "eval/"
# These turn "eval_" into "eval/", and put "train/" before every other key.
_RENAMING = {f"{name}Callback" for name in ("Wandb", "TensorBoard", "Trackio", "Comet", "SwanLab", "Neptune")}


class EvalCallback(TrainerCallback):
    """Scores the model as it trains, and logs `eval/LABEL/METRIC`. A gate that blocks stops the training.

    Args:
        evaluators: As for `evalrun.evaluate`. Each may have an `evalInterval` of its own.
        eval_interval: Such as `500ba` (steps), `1ep` or `0.25dur`. Default: whenever the Trainer saves or
            evaluates. The last step always counts.
        tokenizer: Default: the Trainer's `processing_class`, or else the one that the model was loaded with.
        output: Where responses and results go. Default: the folder `evalrun` in the Trainer's `output_dir`.
        name: Each run is named NAME-step-N. Default: from the Trainer's `run_name` or `output_dir`.
        model_settings: Fields of a manifest's `model`, such as `{"chatTemplate": False}`.
        submit: Evaluate the saved checkpoints on a cluster, and log the scores when they come.
        copy_to: With `submit`, where each checkpoint is copied for the cluster, such as an s3:// prefix.
        namespace: With `submit`. Default: that of the kubeconfig's context, or the pod's own.
        spec: Any other field of a manifest's spec, such as `gates` or `resources`.
    """

    def __init__(
        self,
        evaluators: Evaluators,
        eval_interval: Interval = None,
        *,
        tokenizer: Any = None,
        output: Output | None = None,
        name: str | None = None,
        model_settings: Mapping[str, Any] | None = None,
        submit: bool = False,
        copy_to: str | os.PathLike[str] | None = None,
        namespace: str | None = None,
        **spec: Any,
    ) -> None:
        if not isinstance(submit, bool):
            raise InvalidInput("submit is True or False. A manifest's fields are further keyword arguments.")
        if not submit and (copy_to or namespace):
            raise InvalidInput("copy_to and namespace work only with submit=True.")
        if submit and not output:
            raise InvalidInput("submit needs output: an s3:// prefix, or a folder that the cluster mounts.")
        if submit and not isinstance(tokenizer, str | os.PathLike | None):
            raise InvalidInput(
                "With submit, name the tokenizer, or give it to the Trainer as processing_class."
            )
        self._evaluators, self._interval, self._spec = evaluators, eval_interval, spec
        self._tokenizer, self._output, self._name, self._settings = tokenizer, output, name, model_settings
        self._submits, self._namespace, self._copy_to = (
            submit,
            namespace,
            os.fspath(copy_to) if copy_to else None,
        )
        self._submissions: Submissions | None = None
        self.results: dict[int, Summary | EvalRunStatus] = {}
        """By step. `evalrun.scores(*callback.results.values())` makes a DataFrame of them."""
        self.failures: dict[int, EvalrunError] = {}
        self.blocked_at: int | None = None
        """The step whose gate stopped the training."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        """Mistakes show now, and not hours later."""
        self.results, self.failures, self.blocked_at, self._epochs = {}, {}, None, dict[int, float]()
        self._ranks = _ProcessGroup() if distributed.is_initialized() else runner.Ranks()
        self._log = TrainerLog(args, state)
        name, folder = self._name or args.run_name or args.output_dir, Path(args.output_dir)
        own = {"tokenizer": self._tokenizer} if self._submits else self._model(parts).settings
        model = {
            "name": "checkpoint",
            "displayName": Path(name).name or None,
            **own,
            **(self._settings or {}),
        }
        output, spec = self._output or folder / "evalrun", self._spec | {"model": model}
        counts = _counts(args, state)
        self._schedule = Schedule(
            name, self._evaluators, output, spec, self._interval, counts, state.max_steps
        )
        for label, step in self._log.earlier():
            self._schedule.note_earlier(label, step)
        for step, standing in self._log.standings().items():
            self._schedule.note_standing(step, standing)
        runner.lead(self._ranks, lambda: self._check(args, parts))

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._submits:
            self._take_ended(control)
            if self._spec.get("gates"):  # only the first rank hears from the cluster
                self.blocked_at = self._ranks.exchange(self.blocked_at)[0]
        elif run := self._take_due(args, state, control, control.should_save or control.should_evaluate):
            try:
                self._note(run, ShownSummary.of(runner.run(run, self._model(parts), self._ranks)), control)
            except EvalrunError as error:
                self._note(run, error, control)
        control.should_training_stop |= self.blocked_at is not None

    on_epoch_end = on_step_end

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._submissions and (run := self._take_due(args, state, control, True)):
            self._submissions.add(run, Path(args.output_dir, f"checkpoint-{state.global_step}").absolute())

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._log.is_training, self._control = False, control
        if self._submissions:
            self._submissions.finish_sending()
            self._take_ended(control)
            if pending := self._submissions.pending:
                log.warning("No scores yet from %s. The callback's wait() logs them.", ", ".join(pending))

    def wait(self, timeout: float | None = None) -> None:
        """After the training: logs the scores that the cluster still owes, or raises TimeoutError."""
        if self._submissions:
            self._take_ended(self._control, timeout)
            if pending := self._submissions.pending:
                raise TimeoutError(f"After {timeout} s there are no scores from {', '.join(pending)}.")

    def _model(self, parts: Mapping[str, Any]) -> runner.CallersModel:
        tokenizer = parts.get("processing_class") if self._tokenizer is None else self._tokenizer
        return in_memory(parts["model"], tokenizer, self._settings)

    def _check(self, args: Any, parts: Mapping[str, Any]) -> None:
        if not self._submits:
            return runner.check(self._schedule.whole, self._model(parts))
        if args.save_strategy == "no":
            raise InvalidInput("submit evaluates saved checkpoints, and the Trainer's save_strategy is no.")
        if any(gate.group for gate in self._schedule.gates_on_the_best):
            raise InvalidInput(
                "With submit, bestCheckpoint takes no group: a run's status has no groups' scores."
            )
        if args.save_total_limit and not self._copy_to:
            log.warning("save_total_limit may delete a checkpoint before the cluster reads it. Set copy_to.")
        self._submissions = Submissions(self._schedule.whole, self._namespace, self._copy_to)
        return None

    def _take_due(self, args: Any, state: Any, control: Any, is_checkpoint: bool) -> EvalRun | None:
        if self.blocked_at is not None:
            return None
        if run := self._schedule.take(_counts(args, state), is_checkpoint, control.should_training_stop):
            self._epochs[state.global_step] = state.epoch
        return run

    def _take_ended(self, control: Any, timeout: float | None = 0) -> None:
        for run, outcome in self._submissions.ended(timeout) if self._submissions else ():
            self._note(run, outcome, control)

    def _note(self, run: EvalRun, outcome: Summary | EvalRunStatus | EvalrunError, control: Any) -> None:
        step = run.spec.step or 0
        if isinstance(outcome, EvalrunError):
            self.failures[step] = outcome
            self._schedule.forget(step)
            remarks = [f"The evaluation failed: {outcome}"]
            strict = [g for g in run.spec.gates if not g.advisory and g.on_inconclusive == "block"]
            blocks = [f"the gate {formatting.subject(gate)} could not be checked" for gate in strict]
        else:
            self.results[step] = outcome
            standing = Standing.of(outcome, self._schedule.gates_on_the_best)
            self._schedule.note_standing(step, standing)
            self._log.add(step, self._epochs[step], outcome, standing, control)
            remarks = formatting.warnings(outcome) if isinstance(outcome, Summary) else []
            blocks = [
                f"the gate {formatting.subject(g)} blocks: {g.message}" for g in outcome.gates if g.blocking
            ]
        if blocks and self.blocked_at is None:
            self.blocked_at = step
            remarks.append(f"{'The training stops, since' if self._log.is_training else 'Now'} {blocks[0]}")
        for remark in remarks if self._ranks.rank == 0 else ():
            log.warning("Step %d: %s", step, formatting.inert(remark))


class _ProcessGroup(runner.Ranks):
    def __init__(self) -> None:
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    def exchange(self, message: Any) -> list[Any]:
        messages = [None] * self.count
        distributed.all_gather_object(messages, message)
        return messages


def _counts(args: Any, state: Any) -> Counts:
    counts = {"ba": state.global_step, "ep": int((state.epoch or 0) + 1e-9)}
    has_tokens = args.include_num_input_tokens_seen not in ("no", False)
    return counts | ({"tok": state.num_input_tokens_seen} if has_tokens else {})


class TrainerLog:
    """Scores into the Trainer's log, and on to the trackers that it reports to.

    Trainer.log would clear should_log, and so move the points of the loss curve.
    """

    def __init__(self, args: Any, state: Any) -> None:
        self._args, self._state = args, state
        # The Trainer gives a callback no way to log. Its handler of callbacks is among our callers.
        callers = (each.frame.f_locals.get("self") for each in inspect.stack(0)[1:])
        self._handler: Any = next((each for each in callers if isinstance(each, CallbackHandler)), None)
        self.is_training = True

    def earlier(self) -> Iterator[tuple[str, int]]:
        """The label and step of each score that a resumed training brought along."""
        for entry in self._state.log_history:
            for label in {key.split("/")[1] for key in entry if key.startswith(_PREFIX)}:
                yield label, entry["step"]

    def standings(self) -> dict[int, Standing]:
        scored = (entry for entry in self._state.log_history if any(key.startswith(_PREFIX) for key in entry))
        return {entry["step"]: Standing.read(entry) for entry in scored}

    def add(
        self, step: int, epoch: float, result: Summary | EvalRunStatus, standing: Standing, control: Any
    ) -> None:
        logged = {key for entry in self._state.log_history if entry["step"] == step for key in entry}
        scores = {name: value for name, value in _figures(result).items() if _PREFIX + name not in logged}
        state = copy.copy(self._state)
        state.global_step, state.epoch = step, epoch
        logs = {_PREFIX + name: value for name, value in scores.items()} | {"epoch": epoch}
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
