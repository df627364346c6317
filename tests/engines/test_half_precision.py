"""In 16 bits, on weights with outliers, the torch engine is as near to float32 as stock transformers is."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

from benchmarks.gpu import models as shapes
from benchmarks.gpu import precision
from benchmarks.gpu.tools import Evalrun
from evalrun import engines
from evalrun.core.requests import GenerationRequest
from evalrun.engines.jobs import GenerationJob
from evalrun.engines.torch import DESCRIPTION, limits
from evalrun.engines.torch.attention import Branch, visibility
from evalrun.engines.torch.decode_batch import DecodeBatch
from evalrun.engines.torch.engine import TorchEngine
from evalrun.engines.torch.packed import Chunk
from evalrun.models import pinning
from evalrun.storage import Storage
from evalrun_api.model import Model
from tests.support import models

pytestmark = pytest.mark.model

PREFIX = "The river rose after three days of rain, and the baker moved his flour upstairs."
ENDINGS = ["Then", "His wife", "By noon the", "Nobody in the town had", "When the water fell, he", "It was"]
ENDINGS += ["On the fourth day", "The mill, which stood lower down,", "He sold", "Bread", "Why?", "In 1927"]
ASKED = [GenerationRequest(f"{PREFIX} {ending}", 5) for ending in ENDINGS]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_attention_keeps_the_differences_between_keys_with_a_large_shared_part(monkeypatch, device, dtype):
    if device == "gpu":
        models.as_on_a_gpu(monkeypatch)
    torch.manual_seed(0)
    query = (shapes.QUERY_OUTLIER * torch.randn(14, 41, 128)).to(dtype)
    key = (shapes.KEY_OUTLIER * torch.randn(2, 1, 128) + 0.5 * torch.randn(2, 41, 128)).to(dtype)
    value, scale = torch.randn(2, 41, 128).to(dtype), 128**-0.5
    wide = (each.double()[None] for each in (query, key, value))
    exact = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True, enable_gqa=True)[0]

    branch, visible = Branch(), visibility(torch.arange(40), 0)
    read = branch.attend_to(visible)(0, query[:, :40], key[:, :40], value[:, :40], scale)
    words = SimpleNamespace(end_ids=lambda _: ())
    reply, other = (GenerationJob("", ASKED[0], [1] * 20 + [n] * 20, 5, words) for n in (2, 3))
    batch = DecodeBatch([reply, other])  # half of the keys are its prefix, and half the tail
    batch.join([(39, reply)], branch.planes, Chunk({}, torch.empty(0), 0, visible))
    batch.advance()
    written = batch.attend(0, query[:, 40:], key[:, 40:], value[:, 40:], scale)

    for ours, right in ((read, exact[:, :40]), (written, exact[:, 40:])):
        assert (ours - right).norm() / right.norm() < 0.005


def check(folder, monkeypatch):
    models.as_on_a_gpu(monkeypatch)
    large = limits.BatchLimits(limits.CHUNK["cuda"], limits.ROWS["cuda"], 10**5)
    with closing(Evalrun(TorchEngine(models.config(folder, dtype="bfloat16"), large))) as tool:
        assert tool.engine.exact_length
        found = precision.sampled_logits(tool, ASKED)
    stock = (AutoModelForCausalLM.from_pretrained(folder, dtype=dtype) for dtype in ("float32", "bfloat16"))
    verdict = precision.check("", found, *stock)
    assert verdict.result == "passed", verdict.finding


def test_a_qwen_with_outliers_in_prefill_and_decoding(tmp_path, monkeypatch):
    shape = {name: size for name, size in shapes.QWEN.items() if name not in ("vocab_size", "attention_bias")}
    shape |= {"initializer_range": 896**-0.5, "tie_word_embeddings": True}
    check(models.tiny(tmp_path, "qwen2", shapes.add_outliers, **shape), monkeypatch)


def test_a_released_model_in_prefill_and_decoding(monkeypatch):
    check(models.download("HuggingFaceTB/SmolLM2-360M-Instruct"), monkeypatch)


@pytest.mark.parametrize(("dtype", "is_kept"), [("float32", True), ("bfloat16", False), ("float16", False)])
def test_what_was_stored_while_logits_had_16_bits_is_not_reused(tmp_path, monkeypatch, dtype, is_kept):
    (tmp_path / "config.json").write_text('{"max_position_embeddings": 99}')
    (tmp_path / "model.safetensors").touch()
    model = Model.model_validate({"name": str(tmp_path), "engine": "torch", "dtype": dtype})
    now = pinning.pin(Storage(), model, "", gpus=0).key
    monkeypatch.setattr(engines, "describe", lambda _: replace(DESCRIPTION, corrected_dtypes=()))
    assert (pinning.pin(Storage(), model, "", gpus=0).key == now) == is_kept
