"""Checkpoints and adapters as a training would leave them: one architecture, and every weight changed."""

import json
import shutil
from pathlib import Path

from tests.support import needs

QUESTIONS = [
    {
        "question": f"The baker sold {n} loaves on Monday. What did he sell?",
        "choices": ["bread", "old shoes"],
        "label": 0,
    }
    for n in range(2, 6)
]


def save_checkpoint(base, folder, seed):
    import torch
    from safetensors.torch import load_file, save_file

    shutil.copytree(base, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    generator = torch.Generator().manual_seed(seed)
    weights = load_file(Path(base, "model.safetensors"))
    for name, weight in weights.items():
        noise = torch.randn(weight.shape, generator=generator)
        weights[name] = (weight + 0.03 * (weight.float().std() + 0.01) * noise).to(weight.dtype)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def diverging(name, folder, texts):
    """By step: a real model, and the same after two steps at far too high a rate. Both in bfloat16."""
    import copy

    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def saved(step):
        for part in (copy.deepcopy(model).bfloat16(), tokenizer):
            part.save_pretrained(folder / f"step-{step}")
        return folder / f"step-{step}"

    first, optimizer = saved(0), torch.optim.AdamW(model.parameters(), lr=2e-3)
    for text in texts[:2]:
        tokens = tokenizer(text, return_tensors="pt").input_ids
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return {0: first, 2: saved(2)}


def save_adapter(base, folder, seed, modules=("q_proj", "v_proj", "down_proj")):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    torch.manual_seed(seed)
    settings = peft.LoraConfig(r=8, lora_alpha=8, target_modules=list(modules), init_lora_weights=False)
    peft.get_peft_model(model, settings).save_pretrained(folder)
    return folder


def arc(path, count):
    """An evaluator of the first rows of ARC-Easy, which are written to `path`."""
    lines = (needs.data_folder() / "arc/arc_easy.jsonl").read_text().splitlines()[:count]
    rows = [
        {"question": r["query"], "choices": r["choices"], "label": r["gold"]} for r in map(json.loads, lines)
    ]
    return choices(path, rows)


def choices(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {
        "label": "choices",
        "evalType": "key3_q_choices_a",
        "metrics": ["ll_choice_acc"],
        "dataset": {"uri": str(path), "labelFormat": "index0"},
        "prompt": {"template": "{{ question }}\nAnswer:"},
    }


def likelihoods(summary):
    """Every response to the evaluator of `choices`."""
    samples = map(json.loads, Path(summary["evaluators"]["choices"]["samples"]).read_text().splitlines())
    return [value for row in samples for value in row["eval_details"]["ll_choice_acc"]["loglikelihoods"]]
