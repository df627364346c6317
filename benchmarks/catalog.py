"""The catalog against lm-eval's own task files, on the same rows: prompts and scores.

A small model scores 0 on whatever needs a written answer, and two zeros prove little. So there both
tools get the same replies: the reference for every second row, and another row's for the rest.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pyarrow import parquet

from benchmarks import contest, sandbox
from evalrun_api import catalog
from tests.support import mirror, models, needs
from tests.support.endpoint import ScriptedEndpoint, completion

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
REFERENCES = {
    "gsm8k": lambda row: f" {row['answer']}",
    "math500": lambda row: f" ${row['answer']}$",
    "mmlu_pro": lambda row: f" So the answer is ({row['answer']}).",
    "nq_open": lambda row: f" {row['answer'][-1]}",
    "humaneval": lambda row: row["canonical_solution"],
    "mbpp": lambda row: f"{row['code']}\n[DONE]",
}


def main(quick: bool) -> bool:
    contest.install_peer()
    sandbox.install_peer()
    model, replies, held = models.download(needs.BASE_MODEL), _replies(), True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = mirror.build(needs.data_folder(), folder / "mirror")
        files = {name: files[name] for name in (replies if quick else files)}
        scores = _peer(folder, model, files, replies)
        for name in files:
            asked = _asked_by_the_peer(folder, name)
            if name in replies:
                given = {prompt: replies[name][row] for prompt, row in asked.items()}
                prompts, score = _ours_on_replies(folder, given, name)
            else:
                prompts, score = _ours(folder, {"name": model}, name)
            theirs = mirror.fingerprint(asked)
            peer_score = next(value for key, value in scores[f"{name}_ours"].items() if "," in key)
            agrees = prompts == theirs and abs(score - peer_score) < 1e-9 and 0 < score < 1
            print(
                f"{name}: prompts {prompts} against {theirs}; score {score:.4f} against {peer_score:.4f}"
                + ("" if agrees else " DISAGREES")
            )
            held &= agrees
    return held


def _replies() -> dict[str, list[str]]:
    splits = mirror.rows_by_split(needs.data_folder())
    return {name: _half_right([*map(right, splits[name][0])]) for name, right in REFERENCES.items()}


def _half_right(references: list[str]) -> list[str]:
    return [
        next(other for other in references if other != own) if row % 2 else own
        for row, own in enumerate(references[: mirror.ROWS])
    ]


def _asked_by_the_peer(folder: Path, name: str) -> dict[str, int]:
    """Each prompt, with its row."""
    [logged] = folder.rglob(f"samples_{name}_ours_*.jsonl")
    return {
        each["arg_0"] + (each["arg_1"] if isinstance(each["arg_1"], str) else ""): sample["doc_id"]
        for sample in map(json.loads, logged.read_bytes().splitlines())
        for each in sample["arguments"].values()
    }


def _ours_on_replies(folder: Path, replies: dict[str, str], name: str) -> tuple[str, float]:
    with ScriptedEndpoint(lambda request: completion(replies.get(request.text, ""))) as server:
        return _ours(folder, {"name": "replay", "chatTemplate": False, "endpoint": {"url": server.url}}, name)


def _ours(folder: Path, model: dict, name: str) -> tuple[str, float]:
    evaluator = {"benchmark": name, "mirror": str(folder / "mirror")}
    spec = {"model": model, "evaluators": [evaluator], "output": {"uri": name}}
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


def _peer(folder: Path, model: str, files: dict[str, list[str]], replies: dict[str, list[str]]) -> dict:
    (folder / "replies.json").write_text(json.dumps({f"{name}_ours": each for name, each in replies.items()}))
    (folder / "tasks").mkdir()
    for name, paths in files.items():
        (folder / f"tasks/{name}.yaml").write_text(json.dumps(_task(name, paths)))
    command = [contest.PEER / "bin/python", Path(__file__).with_name("replayed_peer.py")]
    command += ["--model_args", f"pretrained={model},dtype=float32", "--device", "cpu"]
    command += ["--include_path", "tasks", "--tasks", ",".join(f"{name}_ours" for name in files)]
    command += ["--confirm_run_unsafe_code", "--log_samples", "--output_path", "peer"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": f"{folder}/cache"}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stderr[-4000:])
    [results] = folder.rglob("results_*.json")
    return json.loads(results.read_text())["results"]


def _task(name: str, paths: list[str]) -> dict:
    """Only the data's place changes, and examples are the first rows, where lm-eval would draw them."""
    [file] = contest.PEER.glob(f"lib/*/site-packages/lm_eval/tasks/{TASK_FILES[name]}")
    task = {
        "include": str(file),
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
    if name == "mbpp":  # it takes its examples as a list of marked rows
        examples = [row | {"is_fewshot": True} for row in parquet.read_table(paths[1]).to_pylist()]
        return task | {"fewshot_split": None, "fewshot_config": {"sampler": "first_n", "samples": examples}}
    return task | ({"fewshot_config": {"sampler": "first_n"}} if name == "gsm8k" else {})
