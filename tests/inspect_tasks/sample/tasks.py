"""Tasks as a team would write them. Both evalrun and `inspect eval` run them."""

from inspect_ai import Epochs, Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import (
    SampleScore,
    Score,
    accuracy,
    choice,
    grouped,
    includes,
    match,
    mean,
    metric,
    model_graded_qa,
    scorer,
    stderr,
)
from inspect_ai.solver import generate, multiple_choice, solver, system_message, use_tools
from inspect_ai.tool import ToolError, tool
from sums import sums


@task
def lettered(shuffle=7):
    rows = [
        Sample(each.input, [each.target, "0", "1"], "A", metadata=each.metadata) for each in sums(count=12)
    ]
    dataset = MemoryDataset(rows)
    dataset.shuffle_choices(shuffle)
    metrics = [accuracy(), grouped(accuracy(), "size", all=False), stderr()]
    return Task(dataset, solver=multiple_choice(cot=True), scorer=choice(), metrics=metrics)


@solver
def doubt(times):
    async def solve(state, generate):
        for _ in range(times):
            state = await generate(state)
            state.messages.append(ChatMessageUser(content=f"You said {state.output.completion!r}. Sure?"))
        return await generate(state)

    return solve


@task
def doubted(times=2, count=12):
    return Task(
        sums(count),
        solver=[system_message("Be brief."), doubt(times)],
        scorer=match(numeric=True),
        epochs=Epochs(2, ["mean", "max"]),
        config=GenerateConfig(max_tokens=24, stop_seqs=["\nQ:"], temperature=0),
    )


@tool
def add():
    async def execute(x: int, y: int):
        """Adds two numbers.

        Args:
            x: The first.
            y: The second.
        """
        if x == 3:
            raise ToolError("not today")
        return x + y

    return execute


@task
def calculated():
    return Task(sums(12), solver=[use_tools(add()), generate()], scorer=[match(numeric=True), includes()])


@task
def agentic():
    return Task(sums(12), solver=react(tools=[add()]), scorer=includes(), message_limit=9)


@solver
def remember():
    async def solve(state, generate):
        state.store.set("first", state.output.completion)
        transcript().info("remembered")
        return state

    return solve


@scorer(metrics=[mean()])
def asks_twice():
    """Reads what the solver left, and asks the grader about its own answer."""

    async def score(state, target):
        notes = [each.data for each in transcript().events if each.event == "info"]
        grader = get_model(role="grader")
        first = await grader.generate(f"GRADE {state.store.get('first')} {notes} {state.metadata['pair']!r}")
        second = await grader.generate(f"GRADE again: {first.completion} {target.text}")
        return Score(value=float("GRADE: C" in second.completion))

    return score


@task
def graded():
    return Task(sums(12), solver=[generate(), remember()], scorer=[model_graded_qa(), asks_twice()])


@task
def graded_plainly():
    """For a small real grader, and without the random code of Inspect's own template."""
    template = "Is this right? {question} {answer}\nAnswer yes or no."
    return Task(sums(12), scorer=model_graded_qa(template, grade_pattern=r"(?i)\b(yes|no)\b"))


@metric
def share_of_digits():
    def compute(scores: list[SampleScore]) -> float:
        return sum(each.score.metadata["digits"] for each in scores) / sum(
            each.score.metadata["all"] for each in scores
        )

    return compute


@metric
def product_of_means():
    def compute(scores: list[SampleScore]) -> float:
        digits, size = (
            sum(each.score.metadata[name] for each in scores) / len(scores) for name in ("digits", "all")
        )
        return digits * size

    return compute


@scorer(metrics={"right": [accuracy(), stderr()], "length": [mean(), share_of_digits(), product_of_means()]})
def measures():
    async def score(state, target):
        text = state.output.completion
        counts = {"digits": sum(map(str.isdigit, text)), "all": len(text)}
        return Score(value={"right": target.text in text, "length": len(text)}, metadata=counts)

    return score


@task
def measured():
    return Task(sums(40), solver=[system_message("Add."), generate()], scorer=measures())


@task
def reshuffled():
    dataset = MemoryDataset(sums(30))
    dataset.shuffle()
    return Task(dataset, solver=[system_message(dataset[-1].input), generate()], scorer=match())


@task
def boxed():
    return Task(sums(2), scorer=match(), sandbox="docker")


@task
def needs_a_package():
    import no_such_package  # noqa: F401


@task
def wants_logprobs():
    return Task(sums(2), scorer=match(), config=GenerateConfig(logprobs=True))


@solver
def consult():
    async def solve(state, generate):
        await get_model("openai/gpt-4o").generate("Play the user.")
        return state

    return solve


@task
def two_models():
    return Task(sums(2), solver=consult(), scorer=match())


@scorer(metrics=[accuracy()])
def fussy():
    async def score(state, target):
        if state.sample_id == 2:
            raise ValueError("no such luck")
        return Score.unscored(explanation="cannot tell") if state.sample_id == 3 else Score(value="C")

    return score


@task
def faulty():
    return Task(sums(6), scorer=fussy())
