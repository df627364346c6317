"""The same numbers as lm-eval: on a GPT-2 and a Llama-family model, with and without a chat template."""

import shutil

from benchmarks import contest, tasks
from benchmarks.contest import Result, Setup
from benchmarks.tasks import Task
from tests.support import models, needs

LOGLIKELIHOOD_TOLERANCE = 1e-3
PERPLEXITY_TOLERANCE = 1e-3
GPT2_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def main(quick: bool) -> bool:
    count = 3 if quick else 8
    prompted = [tasks.arc(count, 5), tasks.gsm8k(count // 2, shots=1, new_tokens=32)]
    held = True
    for name, folder in (
        ("distilgpt2", _gpt2_with_a_template()),
        ("SmolLM2", models.download(needs.CHAT_MODEL)),
    ):
        # The window is shorter than the documents, so that rolling windows are compared too.
        cases = [(task, Setup(folder, chat, window=512)) for chat in (False, True) for task in prompted]
        for task, setup in [*cases, (tasks.wikitext(2), Setup(folder, window=512))]:
            agrees, finding = compare(task, contest.ours(task, setup), contest.peer(task, setup))
            print(f"{name}{', chat' * setup.chat}, {task.name}: {finding}", flush=True)
            held &= agrees
    return held


def compare(task: Task, ours: Result, peer: Result) -> tuple[bool, str]:
    pairs = list(zip(ours.answers, peer.answers, strict=True))
    scores = f"{ours.score:.4f} against {peer.score:.4f}"
    if task.kind == "generation":
        same = sum(mine == theirs for mine, theirs in pairs)
        agrees, finding = same == len(pairs), f"{same} of {len(pairs)} texts identical"
    elif task.kind == "text":
        gap = abs(ours.score / peer.score - 1)
        agrees, finding = gap <= PERPLEXITY_TOLERANCE, f"perplexity {scores}, apart by {gap:.1e} of it"
    else:
        gap = max(abs(a - b) for mine, theirs in pairs for a, b in zip(mine, theirs, strict=True))
        agrees = gap <= LOGLIKELIHOOD_TOLERANCE and abs(ours.score - peer.score) < 1e-9
        finding = f"accuracy {scores}, log-likelihoods within {gap:.1e}"
    return agrees, finding if agrees else f"DISAGREES: {finding}"


def _gpt2_with_a_template() -> str:
    folder = needs.ROOT / ".tools/distilgpt2-chat"
    shutil.copytree(models.download(needs.GPT2_MODEL), folder, dirs_exist_ok=True)
    (folder / "chat_template.jinja").write_text(GPT2_TEMPLATE)
    return str(folder)
