"""The agent that docs/extending.md describes: it finds a door's code in three guesses, if it is clever."""

import json

from evalrun.answers import replies
from evalrun.conversations.scripts import ScriptDriver, Workspace, ask
from evalrun.core.hashing import digest
from evalrun.core.requests import ConversationRequest, Episode, Failure
from evalrun.sandbox.protocol import ExecutionResult, ResourceLimits
from evalrun.tasks.kind import Kind
from evalrun.tasks.prompts.conversation import generation_request, turn
from evalrun.tasks.protocol import Grade, MetricInfo, Outline, Scorer, Shown
from evalrun.tasks.rows.row import Row

DRIVER, GUESSES = "doors/1", 3
METRICS = (MetricInfo("opened", bounds=(0, 1)),)


def question(door):
    return f"Guess the code of {door}, from 1 to 7."


def plan(evaluator, inputs):
    for number, line in enumerate(inputs.storage.read(evaluator.dataset.uri).decode().splitlines(), 1):
        door, code = line.split()
        row = Row(f"line {number}", {"door": door}, id=digest([door, code]))
        (inputs.files.folder / row.id).write_text(code)
        first = [turn("user", question(door))]
        request = ConversationRequest(
            first, 8, driver=DRIVER, script=json.dumps({"code": row.id}), runs_commands=True
        )
        yield row, {"attempt": [request]}
    return Outline(METRICS)


class Lock:
    """An environment."""

    def __init__(self, code):
        self._code = code

    def run(self, command):
        hint = "open" if command == self._code else "higher" if command < self._code else "lower"
        return ExecutionResult("completed", hint)

    def interrupt(self):
        pass

    def close(self):
        pass


class Locks:
    def open(self, files, limits):
        return Lock(files["code"].read_text())

    def close(self):
        pass


def driver(task, inputs):
    def script(request):
        lock = Workspace(json.loads(request.script), ResourceLimits(10, 512))
        messages = list(request.prompt)
        for _ in range(GUESSES):
            reply = yield from ask(generation_request(inputs.model, messages, task.evaluator.generation))
            if isinstance(reply, Failure):
                return reply
            hint = yield from lock.run(guess := replies.read(reply).answer.strip())
            messages += [turn("assistant", guess), turn("user", hint.output)]
            if hint.output == "open":
                break
        return Episode(guess, ending="answered", trajectory=messages)

    return (
        ScriptDriver("doors", script, Locks(), task.files.folder.joinpath) if inputs.name == DRIVER else None
    )


class DoorScorer(Scorer):
    metrics = METRICS

    def grade(self, answered):
        guess = answered.replies[0].answer
        return [Grade(float(guess == self._code(answered.row)), guess)]

    def shown(self, answered):
        return Shown(sent=question(answered.row.columns["door"]), expected=self._code(answered.row))

    def _code(self, row):
        return (self.task.files.folder / row.id).read_text()


DOORS = Kind(plan, DoorScorer, driver)
