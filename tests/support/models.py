"""Models for tests: real ones from the hub, and tiny random ones where a real one would prove no more."""

from contextlib import closing
from pathlib import Path

from evalrun.engines.base import EngineConfig, stream
from evalrun_api.model import Model
from tests.support import needs

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 512,
    # Large enough that a token which sees the wrong context gets a clearly wrong score.
    "initializer_range": 0.2,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}


def download(name):
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"])


def tiny(folder, family="llama", edit=None, **settings):
    """Save a random model of a transformers family with SmolLM2's tokenizer. `edit` may change it first."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    sizes = {name: value for name, value in (SMALL | settings).items() if value is not ...}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, vocab_size=49152, **sizes))
    if edit:
        with torch.no_grad():
            edit(model)
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        Path(folder, name).write_bytes(Path(download(needs.CHAT_MODEL), name).read_bytes())
    return str(folder)


def as_on_a_gpu(monkeypatch):
    """The torch engine's own choices by device, but for the sizes of a batch."""
    from evalrun.engines.torch import attention, decode_batch, matmul, sampling

    monkeypatch.setattr(decode_batch, "_FUSED", None)
    monkeypatch.setattr(attention, "_TAKE_GROUPED_HEADS", ())
    monkeypatch.setattr(matmul, "fastest", lambda *_: None)
    monkeypatch.setattr(sampling, "argmax", lambda logits: logits.argmax(-1))


def config(folder, window=256, dtype="float32", gpus=0, **fields):
    model = Model.model_validate({"name": "under-test", **fields})
    return EngineConfig(model, str(folder), str(folder), dtype=dtype, window=window, gpus=gpus)


def ask(engine, requests):
    """The outcomes in the order of the requests, each of which must come exactly once."""
    keys = [str(index) for index in range(len(requests))]
    finished = [item for step in stream(engine, zip(keys, requests, strict=True)) for item in step]
    assert sorted(key for key, _ in finished) == sorted(keys)
    return [outcome for _, outcome in sorted(finished, key=lambda item: int(item[0]))]


def ask_once(engine, requests):
    with closing(engine):
        return ask(engine, requests)
