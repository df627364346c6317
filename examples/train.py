"""A short training that is scored as it goes.

python examples/train.py [MODEL [FOLDER]]
torchrun --nproc-per-node 2 examples/train.py    # the two processes share the rows
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import evalrun
from evalrun.integrations.transformers import EvalCallback

DATA = Path(__file__).parent / "data"
EVALUATORS = [
    {
        "label": "passages",
        "evalType": "key1_text_score",
        "metrics": ["bits_per_byte"],
        "dataset": {"uri": DATA / "passages.jsonl"},
        "evalInterval": "2ba",
    },
    {"label": "science", "evalType": "key3_q_choices_a", "dataset": {"uri": DATA / "science.jsonl"}},
]
# Stop if the model gets clearly worse from one evaluation to the next.
GATE = {
    "evaluator": "passages",
    "metric": "bits_per_byte",
    "maxDrop": 0.5,
    "baseline": {"previousCheckpoint": True},
}


def trainer(model, folder, callbacks):
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    rows = map(json.loads, (DATA / "questions.jsonl").read_text().splitlines())
    texts = [tokenizer(f"Question: {row['question']}\nAnswer: {row['target']}").input_ids for row in rows]
    arguments = TrainingArguments(
        folder,
        max_steps=6,
        save_steps=3,
        logging_steps=3,
        per_device_train_batch_size=1,
        save_only_model=True,
        use_cpu=not torch.cuda.is_available(),
    )
    return Trainer(
        AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
        arguments,
        train_dataset=[{"input_ids": each, "labels": each} for each in texts],
        processing_class=tokenizer,
        callbacks=callbacks,
    )


def main(model="HuggingFaceTB/SmolLM2-135M", folder="results/training"):
    callback = EvalCallback(EVALUATORS, gates=[GATE])
    training = trainer(model, folder, [callback])
    training.train()
    if training.is_world_process_zero():
        print(evalrun.scores(*callback.results.values())[["step", "evaluator", "metric", "value"]])
    return training


if __name__ == "__main__":
    main(*sys.argv[1:])
