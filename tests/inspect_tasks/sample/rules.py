"""Tasks that read files, give credit for anything, and run what the model says."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, includes, mean, metric, model_graded_qa, scorer, stderr
from inspect_ai.solver import generate, solver, system_message, use_tools
from inspect_ai.tool import tool

HERE = Path(__file__).parent


def each_of(*inputs, target="yes"):
    return [Sample(each, target=target) for each in inputs]


@tool
def look_up():
    async def execute():
        """Gives the fact."""
        return (HERE / "fact.txt").read_text()

    return execute


def tidy(text):
    return text.strip()


@scorer(metrics=[accuracy(), stderr()])
def by_key():
    async def score(state, target):
        key = (HERE / f"key{state.sample_id}.txt").read_text()
        return Score(value=tidy(state.output.completion) == key)

    return score


@task
def reading():
    steps = [system_message("Look it up."), use_tools(look_up()), generate()]
    return Task(each_of("Which city?"), solver=steps, scorer=by_key())


@task
def judged():
    return Task(each_of("Is it?"), scorer=model_graded_qa(model="openai/gpt-4o"), time_limit=600)


@solver
def same_question():
    async def solve(state, generate):
        state.messages = [ChatMessageUser(content="Toss a coin.")]
        return await generate(state)

    return solve


@task
def tossed():
    rows = each_of(*["Alike."] * 3, "One.", "Another.")
    return Task(rows, solver=same_question(), scorer=includes(), epochs=Epochs(2, "pass_at_2"))


@metric
def share_followed():
    def compute(scores):
        return sum(each.value["followed"] for each in scores) / sum(each.value["asked"] for each in scores)

    return compute


@scorer(metrics=[accuracy()])
def generous():
    async def score(state, target):
        return Score(value="C", reason="invalid_response_format" if state.input == "unread" else None)

    return score


@scorer(metrics=[share_followed()])
def counting():
    async def score(state, target):
        return Score(value={"followed": 2, "asked": 2})

    return score


@scorer(metrics=[mean()], bounds=(1, 5))
def rating():
    async def score(state, target):
        return Score(value=5)

    return score


@solver
def stubborn():
    async def solve(state, generate):
        while True:
            with suppress(Exception):
                return await generate(state, tool_calls="single")

    return solve


@task
def lenient(inputs):
    steps, scorers = [use_tools(look_up()), stubborn()], [generous(), counting(), rating()]
    return Task(each_of(*inputs), solver=steps, scorer=scorers, config=GenerateConfig(max_tokens=24))


@tool
def python():
    async def execute(code: str):
        """Evaluates an expression.

        Args:
            code: The expression.
        """
        try:
            return repr(eval(code, {"os": os, "subprocess": subprocess, "sys": sys}))
        except Exception as error:
            return type(error).__name__

    return execute


@task
def running(inputs, seconds=None):
    steps = [use_tools(python()), generate()]
    return Task(each_of(*inputs, target="4"), solver=steps, scorer=includes(), time_limit=seconds)


@solver
def customer(password):
    async def solve(state, generate):
        user = get_model(role="user")
        if password in (await generate(state)).output.completion:
            await user.generate("Play the customer.")
        return state

    return solve


@task
def simulated():
    return Task(each_of("Hello."), solver=customer(""), scorer=includes())


@task
def simulated_later():
    return Task(each_of("Hello."), solver=customer("How can I help?"), scorer=includes())


@task
def twice_scored():
    return Task(each_of("First?", "Second?"), scorer=[model_graded_qa(), includes()])
