"""A second `evalrun.evaluate` on a model in memory, against the time that the engine works in it."""

import statistics
import tempfile
import time

import evalrun
from benchmarks import tasks
from tests.support.needs import BASE_MODEL

ROWS, TARGET = 50, 1.2


def main(quick: bool) -> bool:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(BASE_MODEL, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL)
    asked = {"label": "rows", "prompt": {"template": "{{ question }}"}}
    cases = {
        "ARC-Easy": asked | {"evalType": "key3_q_choices_a", "dataset": {"rows": tasks.arc(ROWS, 0).rows}}
    }
    if not quick:
        generated = {"dataset": {"rows": tasks.gsm8k(ROWS).rows}, "generation": {"maxTokens": 16}}
        cases["GSM8K, 16 new tokens"] = asked | generated | {"evalType": "key2_qa"}
    is_reached = True
    for name, evaluator in cases.items():
        with tempfile.TemporaryDirectory() as output:
            first, *later = (_call(model, tokenizer, evaluator, output) for _ in range(2 if quick else 6))
        ratio = statistics.median(whole / engine for whole, engine in later)
        whole, engine = (statistics.median(each) for each in zip(*later, strict=True))
        print(
            f"{name}, {ROWS} rows: first call {first[0]:.2f} s, later ones {whole:.2f} s, of which the "
            f"engine works {engine:.2f} s: {ratio:.2f} times (target: at most {TARGET})"
        )
        is_reached &= ratio <= TARGET
    return is_reached


def _call(model, tokenizer, evaluator: dict, output: str) -> tuple[float, float]:
    """The weights change first, as in a training, so that no response is reused."""
    model.model.norm.weight.data += 1e-4
    started = time.perf_counter()
    summary = evalrun.evaluate(model, [evaluator], tokenizer, output)
    seconds = time.perf_counter() - started
    assert summary.requests.reused == 0
    return seconds, summary.provenance.inference.busy_seconds
