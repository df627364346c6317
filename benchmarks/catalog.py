"""The catalog against lm-eval's own task files, on the same rows: prompts, replies and scores."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks import contest
from evalrun_api import catalog
from tests.support import mirror, models, needs

NEW_TOKENS = 32
TASK_FILES = {
    "gsm8k": "gsm8k/gsm8k.yaml",
    "math500": "hendrycks_math/hendrycks_math500.yaml",
    "mmlu": "mmlu/default/mmlu_high_school_geography.yaml",
    "mmlu_pro": "mmlu_pro/mmlu_pro_engineering.yaml",
    "arc_easy": "arc/arc_easy.yaml",
    "truthfulqa": "truthfulqa/truthfulqa_mc1.yaml",
    "nq_open": "nq_open/nq_open.yaml",
    "humaneval": "humaneval/humaneval.yaml",
    "mbpp": "mbpp/mbpp.yaml",
}
# lm-eval fetches its code runner from the hub when these tasks load, so it only prompts them here.
CODE = ("humaneval", "mbpp")


def main(quick: bool) -> bool:
    contest.install_peer()
    model, held = models.download(needs.BASE_MODEL), True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = mirror.build(needs.data_folder(), folder / "mirror")
        files = {name: files[name] for name in (["mmlu_pro"] if quick else files)}
        scores = _peer(folder, model, files)
        for name in files:
            [logged] = folder.rglob(f"samples_{name}_ours_*.jsonl")
            samples = [json.loads(line) for line in logged.read_bytes().splitlines()]
            theirs = mirror.fingerprint(
                each["arg_0"] + (each["arg_1"] if isinstance(each["arg_1"], str) else "")
                for sample in samples
                for each in sample["arguments"].values()
            )
            prompts, score = _ours(folder, model, name)
            peer_score = next(value for key, value in scores[f"{name}_ours"].items() if "," in key)
            agrees = prompts == theirs and (name in CODE or abs(score - peer_score) < 1e-9)
            compared = "" if name in CODE else f"; score {score:.4f} against {peer_score:.4f}"
            print(f"{name}: prompts {prompts} against {theirs}{compared}{'' if agrees else ' DISAGREES'}")
            held &= agrees
    return held


def _ours(folder: Path, model: str, name: str) -> tuple[str, float]:
    evaluator = {"benchmark": name, "mirror": str(folder / "mirror"), "generation": {"maxTokens": NEW_TOKENS}}
    spec = {"model": {"name": model}, "evaluators": [evaluator], "output": {"uri": name}}
    head = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "metadata": {"name": "task"}}
    (folder / "run.yaml").write_text(json.dumps(head | {"spec": spec}))
    command = [Path(sys.executable).with_name("evalrun"), "run", "-f", folder / "run.yaml", "--json"]
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    [requests] = (folder / name).rglob("requests*.gz")
    prompts = (
        mirror.text_of(json.loads(line)["request"])
        for line in gzip.decompress(requests.read_bytes()).splitlines()
    )
    return mirror.fingerprint(prompts), next(iter(summary["evaluators"][name]["metrics"].values()))["value"]


def _peer(folder: Path, model: str, files: dict[str, list[str]]) -> dict:
    (folder / "tasks").mkdir()
    for name, paths in files.items():
        (folder / f"tasks/{name}.yaml").write_text(json.dumps(_task(name, paths)))
    command = [
        contest.PEER / "bin/lm_eval",
        "--model_args",
        f"pretrained={model},dtype=float32",
        "--device",
        "cpu",
    ]
    command += ["--include_path", "tasks", "--tasks", ",".join(f"{name}_ours" for name in files)]
    command += ["--gen_kwargs", f"max_gen_toks={NEW_TOKENS}", "--log_samples", "--output_path", "peer"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": f"{folder}/cache"}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stderr[-4000:])
    [results] = folder.rglob("results_*.json")
    return json.loads(results.read_text())["results"]


def _task(name: str, paths: list[str]) -> dict:
    """Only the data's place changes, and examples are the first rows, where lm-eval would draw them."""
    [file] = contest.PEER.glob(f"lib/*/site-packages/lm_eval/tasks/{TASK_FILES[name]}")
    task = {"include": str(file)}
    if name in CODE:
        kept = (
            "output_type",
            "doc_to_text",
            "doc_to_target",
            "target_delimiter",
            "generation_kwargs",
            "num_fewshot",
        )
        task = {key: value for key, value in YAML().load(file).items() if key in kept}
        task["metric_list"] = [{"metric": "exact_match"}]
    task |= {
        "task": f"{name}_ours",
        "tag": [],
        "dataset_name": None,
        "training_split": None,
        "validation_split": None,
    }
    task |= {"dataset_path": "parquet" if paths[0].endswith("parquet") else "json", "test_split": "test"}
    task["dataset_kwargs"] = {"data_files": dict(zip(("test", "train"), paths, strict=False))}
    if few_shot := catalog.benchmarks()[name].evaluator.get("prompt", {}).get("fewShot"):
        task |= {"fewshot_split": "train", "num_fewshot": few_shot["count"]}
    return task | ({"fewshot_config": {"sampler": "first_n"}} if name in ("gsm8k", "mbpp") else {})
