"""python -m benchmarks.gpu.parts FOLDER DEVICE RECORDS PART [ARGUMENT]: one part, in its own process."""

import faulthandler
import gc
import platform
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.gpu import draws, fleet, models, precision, records, workloads
from benchmarks.gpu.records import BASELINE, Check, Machine, Record, Timing
from benchmarks.gpu.stock import Stock
from benchmarks.gpu.tools import Batched, Evalrun, LmEval, Tool
from evalrun import engines
from evalrun.engines import checkpoint
from evalrun.engines.base import Engine, EngineConfig
from evalrun.engines.torch.borrowed import BorrowedEngine
from evalrun.stages.engine_host import SharingHost
from evalrun_api.model import Model

# With the 1B model, the replies' keys and values take 1.3 GB, and one pass over the documents 1.5 GB.
SPARE_BYTES = 384 * 2**20
# 352 tokens, since vLLM keeps one block for itself. The growing replies need about 840.
SMALL_CACHE = {"block_size": 32, "num_gpu_blocks_override": 12}


@dataclass(frozen=True)
class Setup:
    folder: Path
    device: str

    @property
    def size(self) -> workloads.Size:
        return workloads.FULL if self.device == "cuda" else workloads.TINY

    def config(
        self,
        name: str = "llama",
        dtype: str = "bfloat16",
        gpus: int = 1,
        window: int = workloads.WINDOW,
        **engine_args: Any,
    ) -> EngineConfig:
        return EngineConfig(
            Model.model_validate({"name": name, "engineArgs": engine_args}),
            weights=str(self.folder / name),
            tokenizer=str(self.folder / name),
            dtype=dtype,
            window=window,
            gpus=gpus if self.device == "cuda" else 0,
        )

    def start(self, engine: Any, *model: Any, **settings: Any) -> Evalrun:
        _release()
        return Evalrun(engines.start(engine, self.config(*model, **settings)))

    def stock(self, name: str | Path = "llama", dtype: str = "bfloat16") -> Stock:
        """Load it only once the engine is closed, since vLLM takes nearly all of a GPU's memory."""
        _release()
        return Stock(self.folder / name, self.device, dtype)


def build(setup: Setup) -> Iterator[Record]:
    on_gpu = setup.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        yield Machine(0, f"torch {torch.__version__} finds no CUDA GPU")
        return
    shape = models.LLAMA_1B if on_gpu else models.SMALL
    largest = models.build("llama", shape, setup.device)
    largest.save_pretrained(setup.folder / "llama")
    tokenizer = models.word_tokenizer(workloads.texts(setup.size), shape["vocab_size"])
    tokenizer.save_pretrained(setup.folder / "llama")
    tokenizer = models.word_tokenizer(workloads.RANDOM_WORDS, models.SMALL["vocab_size"])
    for name, model in _small_models(setup.folder):
        model.save_pretrained(setup.folder / name)
        tokenizer.save_pretrained(setup.folder / name)
    gpus = torch.cuda.device_count() if on_gpu else 0
    device = f"{gpus} × {torch.cuda.get_device_name(0)}" if on_gpu else "a CPU, which says nothing of a GPU"
    rows = "the public data" if workloads.has_public_data() else "random words, as EVALRUN_TEST_DATA is unset"
    yield Machine(
        gpus,
        f"On {device}, with {_versions()}.\n"
        f"The model is a Llama of {largest.num_parameters():,} random parameters in bfloat16. "
        f"Timed rows are {rows}.",
    )


def _small_models(folder: Path) -> Iterator[tuple[str, Any]]:
    for family, settings in models.OTHER_FAMILIES.items():
        yield family, models.build(family, models.SMALL | settings)
    # Built as a Llama, since transformers would give a Qwen its family's tokenizer in place of ours.
    yield "outliers", models.add_outliers(models.build("llama", models.QWEN))
    for n in (1, 2):
        yield f"untied-{n}", models.build("llama", models.UNTIED, seed=n)
        base = models.build("llama", models.UNTIED, seed=1)
        yield f"adapted-{n}", models.adapt(base, folder / f"adapter-{n}", seed=n)
        yield f"training/step-{n}", models.build("llama", models.TIED, seed=n).float()  # as a trainer saves


def agreement(setup: Setup, engine: str) -> Iterator[Record]:
    requests = workloads.mixed(setup.size)
    with closing(setup.start(engine)) as tool:
        refusal, answers = _refusal(f"{engine} in bfloat16", tool.engine), tool.ask(requests)
        drawn = draws.ask(tool, workloads.samples(setup.size))
    del tool
    stock = setup.stock()
    yield refusal or stock.check(f"{engine} in bfloat16", requests, answers)
    yield draws.check(f"{engine} sampling at a full batch", drawn, stock)


def outliers(setup: Setup) -> Iterator[Record]:
    name = "torch on keys with outliers"
    with closing(setup.start("torch", "outliers")) as tool:
        refusal, found = (
            _refusal(name, tool.engine),
            precision.sampled_logits(tool, workloads.with_a_prefix()),
        )
    stock = setup.stock("outliers")
    yield refusal or precision.check(name, found, stock.exact, stock.rounded)


def swaps(setup: Setup, engine: str) -> Iterator[Record]:
    turns = [(name, setup.config(name)) for name in ("untied-1", "untied-2", "untied-1")]
    yield from _in_turn(setup, engine, "checkpoint", turns)


def adapters(setup: Setup, engine: str) -> Iterator[Record]:
    base = setup.config("untied-1")
    turns = [(f"adapted-{n}", replace(base, adapter=str(setup.folder / f"adapter-{n}"))) for n in (1, 2)]
    yield from _in_turn(setup, engine, "adapter", turns)


def whole_run(setup: Setup) -> Iterator[Record]:
    engine = "vllm" if find_spec("vllm") else "torch"
    yield from fleet.checks(setup.folder / "training", engine, setup.device == "cuda", setup.stock)


def float32(setup: Setup) -> Iterator[Record]:
    """Shows faults that the noise of bfloat16 would hide."""
    for family in ("llama", *models.OTHER_FAMILIES):
        yield _agreement(setup, f"torch in float32, {family}", "torch", family, "float32")
    yield _in_a_training(setup)


def parallelism(setup: Setup) -> Iterator[Record]:
    yield _agreement(setup, "vllm on two GPUs", "vllm", gpus=2, enforce_eager=True)


def out_of_memory(setup: Setup) -> Iterator[Record]:
    yield _starved(setup, "generating", workloads.replies(setup.size))
    yield _starved(setup, "scoring", workloads.documents(setup.size))


def full_cache(setup: Setup) -> Iterator[Record]:
    """vLLM takes its memory at the start. What can run out later is its KV cache."""
    requests = workloads.growing_replies()
    with closing(setup.start("vllm", window=256, enforce_eager=True, **SMALL_CACHE)) as tool:
        answers = tool.ask(requests)
    yield setup.stock().check("vllm with a full KV cache", requests, answers)


def timing(setup: Setup, name: str) -> Iterator[Record]:
    timed, runs = workloads.timed(setup.size), []
    with closing(_tool(setup, name)) as tool:
        tool.ask(workloads.warm_up(setup.size))
        for workload in timed:
            tokens, started = tool.computed_tokens, time.perf_counter()
            answers = tool.ask(workload.requests)
            runs.append((answers, time.perf_counter() - started, tool.computed_tokens - tokens))
            print(f"{workload.name} took {runs[-1][1]:.2f} s", flush=True)
    del tool
    stock = setup.stock()
    for workload, (answers, seconds, tokens) in zip(timed, runs, strict=True):
        check = stock.check(f"{name}, timed {workload.name}", workload.requests, answers, setup.size.judged)
        yield check
        yield Timing(workload.name, workload.rows, name, seconds, tokens, check.result == "passed")


def _tool(setup: Setup, name: str) -> Tool:
    peer = {BASELINE: Batched, "lm-eval": LmEval}.get(name)
    return peer(setup.folder / "llama", setup.device) if peer else setup.start(name)


def _agreement(
    setup: Setup, name: str, engine: str, family: str = "llama", dtype: str = "bfloat16", **settings: Any
) -> Check:
    requests = workloads.mixed(setup.size)
    with closing(setup.start(engine, family, dtype, **settings)) as tool:
        refusal, answers = _refusal(name, tool.engine), tool.ask(requests)
    del tool
    return refusal or setup.stock(family, dtype).check(name, requests, answers)


def _refusal(name: str, engine: Any) -> Check | None:
    """torch's plain path is stock transformers, so it would pass with the fast path broken."""
    is_slow = getattr(engine, "exact_length", None) == 0
    return Check(name, "FAILED", "the engine refused its fast path; the log says why") if is_slow else None


def _in_turn(setup: Setup, engine: Any, kind: str, turns: list[tuple[str, EngineConfig]]) -> Iterator[Check]:
    """As a fleet's runs take turns. Each turn names the model that its answers are held to."""
    requests, started, answers = workloads.mixed(setup.size), [], []

    def start(config: EngineConfig) -> Engine:
        started.append(engines.start(engine, config))
        return started[-1]

    with closing(SharingHost()) as host:
        for _, config in turns:
            with closing(Evalrun(host.engine(config, partial(start, config)))) as tool:
                answers.append(tool.ask(requests))
    name, result = f"{engine} swaps {kind}s", "passed" if len(started) == 1 else "FAILED"
    yield _refusal(name, started[0]) or Check(name, result, f"engines started: {len(started)}")
    started.clear()
    for number, ((expected, _), answered) in enumerate(zip(turns, answers, strict=True), 1):
        yield setup.stock(expected).check(f"{name}, turn {number}", requests, answered)


def _in_a_training(setup: Setup) -> Check:
    """A model in memory, whose caller has asked for fast, rounded products."""
    name, family = "torch in float32, in a training", "training/step-1"
    requests, stock = workloads.mixed(setup.size), setup.stock(family, "float32")
    config = setup.config(family, "float32")
    vocabulary = checkpoint.read_vocabulary(config, stock.exact.config)
    torch.set_float32_matmul_precision("medium")
    try:
        with (
            torch.autocast(setup.device),
            closing(Evalrun(BorrowedEngine(stock.exact, vocabulary, config))) as tool,
        ):
            refusal, answers = _refusal(name, tool.engine), tool.ask(requests)
    finally:
        torch.set_float32_matmul_precision("highest")
    return refusal or stock.check(name, requests, answers)


def _starved(setup: Setup, doing: str, requests: list[Any]) -> Check:
    name = f"torch out of memory while {doing}"
    with closing(setup.start("torch")) as tool:
        before = tool.engine.limits
        with _little_memory(tool.engine.network.model):
            answers = tool.ask(requests)
        after = tool.engine.limits
    del tool
    if after == before:
        return Check(name, "FAILED", "memory never ran out, so recovery was not tried")
    check = setup.stock().check(name, requests, answers, setup.size.judged)
    return replace(check, finding=f"from {before.chunk} to {after.chunk} tokens a pass; {check.finding}")


@contextmanager
def _little_memory(model: Any) -> Iterator[None]:
    """The error is the allocator's own. The cap holds for this process alone, and leaves the GPU as it is."""
    if model.device.type == "cpu":
        with model.model.layers[-1].self_attn.q_proj.register_forward_pre_hook(_fail_on_a_large_pass):
            yield
        return
    _release()
    total = torch.cuda.get_device_properties(model.device).total_memory
    share = (torch.cuda.memory_reserved(model.device) + SPARE_BYTES) / total
    torch.cuda.set_per_process_memory_fraction(share, model.device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, model.device)


def _fail_on_a_large_pass(_: Any, inputs: Any) -> None:
    if inputs[0].shape[-2] > 64:
        torch.empty(2**60, dtype=torch.uint8)


def _release() -> None:
    """Neither call starts CUDA, which would change how vLLM starts its workers."""
    gc.collect()
    torch.cuda.empty_cache()


def _versions() -> str:
    found = [f"Python {platform.python_version()}", f"torch {torch.__version__}"]
    installed = packages_distributions()
    names = [installed[name][0] for name in ("transformers", "vllm", "lm_eval") if name in installed]
    return ", ".join(found + [f"{name} {version(name)}" for name in names])


PARTS: dict[str, Callable[..., Iterator[Record]]] = {
    part.__name__: part
    for part in (
        build,
        agreement,
        float32,
        outliers,
        swaps,
        adapters,
        whole_run,
        parallelism,
        out_of_memory,
        full_cache,
        timing,
    )
}


def main(folder: str, device: str, output: str, part: str, *arguments: str) -> None:
    # A part that is stopped at its time limit leaves in its log where it was.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    transformers.logging.disable_progress_bar()
    with open(output, "w") as file:
        for record in PARTS[part](Setup(Path(folder), device), *arguments):
            print(records.dumps(record), file=file, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
