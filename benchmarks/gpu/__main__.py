"""Checks the engines on a GPU and times them, with no network. Exits with 1 if a check fails."""

import argparse
import os
import signal
import sys
import tempfile
import time
import tomllib
import zipfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from benchmarks.gpu import processes, records
from benchmarks.gpu.records import BASELINE, Check, Machine, Record

ROOT = Path(__file__).resolve().parents[2]
WHEELS = ROOT / ".wheels"
SECONDS = 560
ENVIRONMENT = {
    # vLLM sets this itself, but only after our imports. Without it, asking for a GPU breaks forked workers.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# vLLM's CPU build would take most of the memory, and compile its sampler for a minute.
ON_A_CPU = {"CUDA_VISIBLE_DEVICES": "", "VLLM_CPU_KVCACHE_SPACE": "1", "TORCHDYNAMO_DISABLE": "1"}


@dataclass(frozen=True)
class Part:
    name: str
    call: tuple[str, ...]
    """A function of parts.py, and its arguments."""
    seconds: int
    packages: tuple[str, ...] = ()
    gpus: int = 0

    @property
    def is_timing(self) -> bool:
        return self.call[0] == "timing"


# Limits are for a hang, and far above the expected times. The first part also reads torch from a cold disk.
BUILD = Part("models", ("build",), 180)
VLLM = ("vllm",)
# What a whole run imports beyond the engines' own needs.
RUNNER = ("aiohttp", "boto3", "cronsim", "jsonschema", "math_verify", "pebble", "pyarrow", "ruamel", "scipy")
# The last parts get only the time that is left. So the usual job comes first, and times come last.
PARTS = [
    Part("vllm-bfloat16", ("agreement", "vllm"), 200, VLLM),
    Part("vllm-swap", ("swaps", "vllm"), 120, VLLM),
    Part("fleet", ("whole_run",), 150, RUNNER),
    Part("torch-bfloat16", ("agreement", "torch"), 90),
    Part("torch-outliers", ("outliers",), 60),
    Part("torch-float32", ("float32",), 120),
    Part("torch-memory", ("out_of_memory",), 100),
    Part("torch-swap", ("swaps", "torch"), 60),
    Part("torch-adapters", ("adapters", "torch"), 60, ("peft",)),
    Part("vllm-adapters", ("adapters", "vllm"), 150, VLLM),
    Part("vllm-memory", ("full_cache",), 100, VLLM),
    Part("vllm-parallel", ("parallelism",), 150, VLLM, gpus=2),
    Part("time-torch", ("timing", "torch"), 100),
    Part("time-transformers", ("timing", BASELINE), 150),
    Part("time-vllm", ("timing", "vllm"), 150, VLLM),
    Part("time-lm-eval", ("timing", "lm-eval"), 150, ("lm_eval",)),
]


def main() -> int:
    options = _options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the running part is ended too
    started = time.monotonic()
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        environment = _environment(Path(folder), options.cpu)

        def run(part: Part) -> list[Record]:
            begun, output = time.monotonic(), Path(folder, f"{part.name}.jsonl")
            command = [sys.executable, "-m", "benchmarks.gpu.parts", folder, "cpu" if options.cpu else "cuda"]
            limit, left = part.seconds * options.seconds / SECONDS, started + options.seconds - begun
            arguments = [*command, output, *part.call]
            may_lapse = part.is_timing and left < limit
            found = processes.run(part.name, arguments, environment, output, min(limit, left), may_lapse)
            log = output.with_suffix(".log").read_text(errors="replace")
            with (options.output / "parts.log").open("a") as file:
                print(f"== {part.name}\n{log}", file=file)
            print(f"{part.name}: {time.monotonic() - begun:.0f} s", file=sys.stderr, flush=True)
            if records.failures(found):
                print(log[-1500:], file=sys.stderr, flush=True)
            return found

        (options.output / "parts.log").write_text("")
        found = run(BUILD)
        if isinstance(machine := found[0], Machine):
            if not machine.gpus and not options.cpu:
                _refuse(f"{machine.description}. To try the check itself at a tiny size, pass --cpu.")
            for part in PARTS:
                if not options.parts or part.name in options.parts:
                    found += skipped(part, machine.gpus) or run(part)
                    (options.output / "report.md").write_text(records.report(found) + "\n")
    failed = len(records.failures(found))
    print(f"\n{records.report(found)}\n")
    print(
        f"Failed checks: {failed}, in {time.monotonic() - started:.0f} s. The logs are in {options.output}."
    )
    return int(failed > 0)


def skipped(part: Part, gpus: int) -> list[Record]:
    if absent := next((name for name in part.packages if not find_spec(name)), None):
        return [Check(part.name, "skipped", f"{absent} is not installed")]
    if gpus < part.gpus:
        return [Check(part.name, "skipped", f"it needs {part.gpus} GPUs, and there are {gpus}")]
    return []


def _options() -> argparse.Namespace:
    names = [part.name for part in PARTS]
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(names)}; default: all")
    parser.add_argument("--cpu", action="store_true", help="the same steps at a tiny size, without a GPU")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="time for all; default: %(default)s")
    parser.add_argument("--output", type=Path, default=ROOT / ".tools/gpu-check", help="for report and log")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"there is no part {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    return options


def _environment(folder: Path, cpu: bool) -> dict[str, str]:
    """The parts import evalrun from this tree, and pydantic from the wheels unless it is installed."""
    if absent := [name for name in ("torch", "transformers") if not find_spec(name)]:
        _refuse(f"{sys.executable} lacks {' and '.join(absent)}. Run `make setup`, or set PYTHON.")
    paths = [ROOT, ROOT / "api", ROOT / "runner", folder / "site"]
    # A run's summary names evalrun's version, which only an installation would give.
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (record := folder / "site" / "evalrun.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: evalrun\nVersion: {version}\n")
    if not find_spec("pydantic"):
        tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
        if not any(WHEELS.glob(f"pydantic_core-*-{tag}-*.whl")):
            _refuse(
                f"pydantic is not installed, and {WHEELS} has none for this Python. Where pip works, run "
                f"`make gpu-wheels WHEELS_PYTHON=3.{sys.version_info.minor}`, and copy that folder here."
            )
        for wheel in WHEELS.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder / "site")
    search = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))
    return os.environ | ENVIRONMENT | (ON_A_CPU if cpu else {}) | {"PYTHONPATH": search}


def _refuse(why: str) -> NoReturn:
    print(f"Nothing was checked: {why}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    sys.exit(main())
