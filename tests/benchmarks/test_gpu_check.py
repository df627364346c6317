"""`make gpu-check` on a CPU: it passes on right engines, and fails on wrong answers, crashes and hangs."""

import math
import os
import signal
import subprocess
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import draws, parts, processes, records, stock, workloads
from benchmarks.gpu.records import BASELINE, Check, Machine, Timing
from evalrun.core.requests import Failure
from evalrun.engines.torch import borrowed, decode_batch, exactness, packed, sampling, swapping
from evalrun.engines.torch.engine import TorchEngine
from tests.support.needs import ROOT

pytestmark = pytest.mark.model

# What evalrun depends on, and a machine with only torch and transformers lacks.
ABSENT = "aiohttp boto3 cronsim math_verify mistral_common pandas peft pyarrow ruamel scipy sklearn"
MIXED = workloads.mixed(workloads.TINY)
FIRST, DOCUMENT, REPLY = 0, 24, 25


def test_the_command_runs_with_only_torch_transformers_and_pydantic(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "EVALRUN_TEST_DATA": "", "OMP_NUM_THREADS": "1"}
    arguments = [sys.executable, "-m", "benchmarks.gpu", "--cpu", "--seconds=5000", f"--output={tmp_path}"]
    arguments += ["time-torch", "vllm-parallel"]
    ended = subprocess.run(arguments, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    report = (tmp_path / "report.md").read_text()
    assert report in ended.stdout
    assert "says nothing of a GPU" in report
    assert (report.count("| passed |"), report.count("| skipped |")) == (3, 1)
    assert "| vllm-parallel | skipped | vllm is not installed |" in report
    assert "| ARC 5-shot | 4 | torch |" in report


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    built = parts.Setup(tmp_path_factory.mktemp("models"), "cpu")
    list(parts.build(built))
    return built


@pytest.mark.parametrize(
    ("name", "checks"),
    [
        ("fleet", 3),
        ("torch-bfloat16", 2),
        ("torch-outliers", 1),
        ("torch-float32", 4),
        ("torch-memory", 2),
        ("torch-swap", 4),
        ("torch-adapters", 3),
        ("time-transformers", 3),
    ],
)
def test_each_other_part_passes(setup, name, checks):
    """In this process, since starting one takes longer than any part."""
    [(function, *arguments)] = [part.call for part in command.PARTS if part.name == name]
    found = [each for each in parts.PARTS[function](setup, *arguments) if isinstance(each, Check)]
    assert [check.result for check in found] == ["passed"] * checks, found


@pytest.fixture(scope="module")
def answers(setup):
    with closing(setup.start("torch", dtype="float32")) as tool:
        return tool.ask(MIXED)


@pytest.mark.parametrize(
    ("dtype", "index", "spoil", "finding"),
    [
        ("bfloat16", FIRST, lambda logprob: logprob + 1, "0 of 1 answers agree"),
        ("float32", FIRST, lambda logprob: logprob + 0.01, "0 of 1 answers agree"),
        ("bfloat16", DOCUMENT, lambda logprob: logprob * 149 / 150, "0 of 1 answers agree"),
        ("bfloat16", REPLY, lambda text: text.rpartition(" ")[0] + " w7", "0 of 1 answers agree"),
        ("bfloat16", REPLY, lambda text: text.rpartition(" ")[0], "a reply has 2 of 3 tokens"),
        ("bfloat16", FIRST, lambda _: math.nan, "a log-likelihood is nan"),
        ("bfloat16", FIRST, lambda _: Failure("non_finite", "NaN"), "non_finite: NaN"),
    ],
)
def test_a_wrong_answer_fails(setup, answers, dtype, index, spoil, finding):
    judge = setup.stock(dtype=dtype)
    right, wrong = (
        judge.check("", [MIXED[index]], [each]) for each in (answers[index], spoil(answers[index]))
    )
    assert (right.result, wrong.result) == ("passed", "FAILED")
    assert finding in wrong.finding


def test_a_model_too_noisy_to_judge_by_fails(setup, answers, monkeypatch):
    monkeypatch.setattr(stock, "MOST_NOISE", 0.001)
    assert "too much to judge by" in setup.stock().check("", MIXED[:1], answers[:1]).finding


def let_choices_see_each_other(monkeypatch):
    visibility = packed.visibility
    monkeypatch.setattr(
        packed, "visibility", lambda depths, kept: torch.ones_like(visibility(depths, kept)).tril(kept)
    )


def let_replies_forget_their_prefix(monkeypatch):
    summarise = decode_batch._summarise
    monkeypatch.setattr(
        decode_batch, "_summarise", lambda q, k, values, scale: summarise(q, k, values * 0, scale)
    )


@pytest.mark.parametrize(
    ("fault", "requests"),
    [(let_choices_see_each_other, MIXED[8:16]), (let_replies_forget_their_prefix, MIXED[REPLY : REPLY + 2])],
)
def test_a_fault_in_the_engine_shows_through_the_noise_of_bfloat16(setup, monkeypatch, fault, requests):
    with closing(setup.start("torch")) as tool:
        fault(monkeypatch)
        answers = tool.ask(requests)
    check = setup.stock().check("", requests, answers)
    assert (check.result, "answers agree" in check.finding) == ("FAILED", True)


def results(checks):
    return [check.result for check in checks]


def test_logits_in_16_bits_fail_on_keys_with_outliers(setup, monkeypatch):
    # As on a GPU. The CPU's fused kernel would keep the fault out of the prefix, and so halve it.
    monkeypatch.setattr(decode_batch, "_FUSED", None)
    assert results(parts.outliers(setup)) == ["passed"]
    monkeypatch.setattr(decode_batch, "_products", lambda q, k: (q @ k.to(q.dtype).mT).float())
    assert results(parts.outliers(setup)) == ["FAILED"]


def test_a_swap_that_keeps_the_old_head_fails(setup, monkeypatch):
    def but_for_the_head(model, config, overwrite=swapping.overwrite):
        head = model.lm_head.weight.clone()
        return overwrite(model, config) and model.lm_head.weight.copy_(head) is not None

    monkeypatch.setattr(swapping, "overwrite", but_for_the_head)
    assert results(islice(parts.swaps(setup, "torch"), 3)) == ["passed", "passed", "FAILED"]


@pytest.mark.parametrize(
    ("swapped", "expected"), [(True, ["passed", "passed", "FAILED"]), (False, ["FAILED", "passed", "passed"])]
)
def test_an_adapter_that_stays_fails_and_so_does_a_new_start(setup, monkeypatch, swapped, expected):
    monkeypatch.setattr(TorchEngine, "swap", lambda *_: swapped)
    assert results(parts.adapters(setup, "torch")) == expected


def asking_for(**changes):
    shares = sampling._shares
    return "_shares", lambda logits, requests: shares(logits, [replace(each, **changes) for each in requests])


def seeded(seed):
    def draw(logits, replies, draw=sampling._draw):
        for reply in replies:
            reply.stream = reply.stream or torch.Generator().manual_seed(seed(reply))
        return draw(logits, replies)

    return "_draw", draw


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (asking_for(temperature=1.0), "mean log-probability is off"),
        (asking_for(top_k=None), "could not have been drawn"),
        (("_in_nucleus", lambda shares, speeds, top_p: speeds.argmax(-1)), "could not have been drawn"),
        (seeded(lambda reply: int(reply.key)), "begin alike in another batch"),
        (seeded(lambda reply: 0), "unlike the others"),
    ],
)
def test_a_wrong_sampler_fails(setup, monkeypatch, fault, finding):
    monkeypatch.setattr(sampling, *fault)
    with closing(setup.start("torch")) as tool:
        check = draws.check("", draws.ask(tool, workloads.samples(setup.size)), setup.stock())
    assert (check.result, finding in check.finding) == ("FAILED", True), check


def test_a_training_gets_its_own_precision_back():
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    for backend in backends:
        backend.fp32_precision = "none"
    with torch.backends.flags(fp32_precision="tf32"):
        with borrowed._whole_float32():
            assert [each.fp32_precision for each in backends] == ["ieee"] * 2
        assert [each.fp32_precision for each in backends] == ["tf32"] * 2
    assert [each.fp32_precision for each in backends] == ["none"] * 2


def test_an_engine_that_falls_back_to_stock_transformers_fails(setup, monkeypatch):
    monkeypatch.setattr(exactness, "exact_length", lambda *_: 0)
    check = next(parts.agreement(setup, "torch"))
    assert (check.result, "fast path" in check.finding) == ("FAILED", True)


def test_recovery_that_was_never_needed_fails(setup, monkeypatch):
    monkeypatch.setattr(parts, "_little_memory", lambda _: nullcontext())
    check = parts._starved(setup, "scoring", MIXED[8:9])
    assert (check.result, "never ran out" in check.finding) == ("FAILED", True)


def test_a_time_with_wrong_answers_gets_no_ratio():
    right = Timing("ARC", 1000, "torch", 2.0, 30_000, agrees=True)
    times = [right, replace(right, tool="vllm", agrees=False), replace(right, tool=BASELINE, seconds=9.0)]
    assert records.report(times).splitlines()[-3:-1] == [
        "| ARC | 1,000 | torch | 2.00 | 30,000 | 4.5 |",
        "| ARC | 1,000 | vllm | 2.00 | 30,000 | wrong answers |",
    ]


@pytest.mark.parametrize(
    ("ending", "finding"),
    [
        ("raise MemoryError('no room')", "exit status 1: MemoryError: no room"),
        ("import os; os.kill(os.getpid(), 9)", "exit status -9: it printed nothing"),
    ],
)
def test_a_crash_is_a_row_after_those_that_the_part_wrote(tmp_path, ending, finding):
    output, first = tmp_path / "part.jsonl", Check("first", "passed", "")
    written = records.dumps(first) + '\n["Che'
    program = f"import pathlib; pathlib.Path({str(output)!r}).write_text({written!r}); {ending}"
    found = processes.run("part", [sys.executable, "-c", program], os.environ, output, 600)
    assert found == [first, Check("part", "FAILED", finding)]


def test_a_hang_is_ended_with_the_workers_that_it_started(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        hang = ["sh", "-c", f"sleep 3000 >{pipe} & wait"]
        found = processes.run("part", hang, os.environ, tmp_path / "part.jsonl", 1)
        os.set_blocking(reader.fileno(), True)
        assert reader.read() == ""  # it would block while the worker lives
    assert found == [Check("part", "FAILED", "stopped at its limit of 1 s")]


@pytest.fixture
def main(tmp_path, monkeypatch):
    """The command, with each part's records given."""

    def main(results, *arguments):
        monkeypatch.setattr(processes, "_exit_status", lambda argv, *_: write(argv, results))
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(sys, "argv", ["gpu", f"--output={tmp_path}", *arguments])
        return command.main()

    def write(argv, results):
        output = argv[5]
        output.write_text(records.dumps(results.get(output.stem, Check(output.stem, "passed", ""))) + "\n")
        return 0

    return main


def test_a_failed_check_fails_the_command_and_the_later_parts_still_run(main, capsys):
    assert main({"models": Machine(1, "A GPU")}) == 0
    capsys.readouterr()
    assert main({"models": Machine(1, "A GPU"), "torch-float32": Check("wrong", "FAILED", "a | b")}) == 1
    printed = capsys.readouterr().out
    assert "| wrong | FAILED | a \\| b |\n| torch-memory | passed |" in printed


def test_with_no_time_left_a_timing_is_skipped_but_a_check_fails(main, monkeypatch, capsys):
    for part, status, result in (("time-torch", 0, "skipped"), ("torch-swap", 1, "FAILED")):
        clock = SimpleNamespace(monotonic=partial(next, iter([0, 0]), 600))
        monkeypatch.setattr(command, "time", clock)
        assert main({"models": Machine(1, "A GPU")}, part) == status
        assert f"| {part} | {result} | no time was left" in capsys.readouterr().out


def test_without_a_gpu_it_says_so_and_does_not_pass(main, setup, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    [machine] = parts.build(replace(setup, device="cuda"))
    with pytest.raises(SystemExit) as raised:
        main({"models": machine})
    assert (raised.value.code, "finds no CUDA GPU" in capsys.readouterr().err) == (2, True)


def test_parallelism_runs_only_with_two_gpus():
    part = replace(next(each for each in command.PARTS if each.name == "vllm-parallel"), packages=())
    assert [len(command.skipped(part, gpus)) for gpus in (1, 2)] == [1, 0]


def test_the_timed_rows_are_the_public_ones(data, monkeypatch):
    monkeypatch.setenv("EVALRUN_TEST_DATA", str(data))
    arc, mmlu, gsm8k = workloads.timed(workloads.FULL)
    assert [len(each.requests) for each in (arc, mmlu, gsm8k)] == [4000, 608, 256]
    assert {request.prompt.count("\n#### ") for request in gsm8k.requests} == {5}
    assert any("Janet’s ducks lay 16 eggs" in request.prompt for request in gsm8k.requests)
