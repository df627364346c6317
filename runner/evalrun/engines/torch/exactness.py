"""Decides up to which length the fast path computes exactly what the stock model does."""

import sys

import torch
from torch import Tensor

from evalrun.core.requests import GenerationRequest
from evalrun.core.warnings import warn
from evalrun.engines import checkpoint
from evalrun.engines.jobs import GenerationJob
from evalrun.engines.torch import llama, model_code, packed
from evalrun.engines.torch.attention import Branch
from evalrun.engines.torch.decode_batch import DecodeBatch
from evalrun.engines.torch.network import Network
from evalrun.engines.torch.packed import Trie
from evalrun.engines.vocabulary import Tokens, Vocabulary

# They share a prefix, and the last has a shorter tail, which a batch pads.
_PROMPTS = [11, 12, 13, 14, 15], [11, 12, 16, 17]
_REPLY = [18, 19]
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def exact_length(network: Network, branch: Branch, vocabulary: Vocabulary) -> int:
    """The longest sequence for the fast path; 0 for none. Leaves `branch` with the model's planes."""
    text = network.model.config.get_text_config()
    network.has_own_pass = llama.suits(network.model)
    obstacle = _obstacle(network) or _trial(network, branch, vocabulary)
    if obstacle and network.has_own_pass:  # a later transformers may build these models otherwise
        network.has_own_pass = False
        obstacle = _obstacle(network) or _trial(network, branch, vocabulary)
    if obstacle:
        warn(f"This model runs one request at a time, since {obstacle}. The vllm engine is faster.")
        return 0
    # Within its reach, a local attention layer is a full one.
    reaches = [getattr(text, name, None) for name in ("sliding_window", "attention_chunk_size")]
    return min(filter(None, [*reaches, checkpoint.rope_switch(network.model.config)]), default=sys.maxsize)


def _obstacle(network: Network) -> str | None:
    layers = getattr(network.model.config.get_text_config(), "layer_types", None) or []
    convolves = any(isinstance(module, torch.nn.Conv1d) for module in network.model.modules())
    if convolves or not _ATTENTION_LAYERS.issuperset(layers):
        return "it has recurrent layers"
    if model_code.has_foreign_attention(network.model):
        return "its attention is not transformers' own"
    return None if network.model.is_backend_compatible() else "its attention cannot be replaced"


def _trial(network: Network, branch: Branch, vocabulary: Vocabulary) -> str | None:
    """No list of architectures stays complete, so a small trie and its replies are checked too."""
    try:
        read, written = _fast_logits(network, branch, vocabulary)
    except Exception as error:
        if checkpoint.is_out_of_memory(error):
            raise
        return f"it fails on packed input ({error})"
    stock = network.plain(_PROMPTS[-1] + _REPLY, use_cache=False).logits[0]
    tolerance = 1e-4 if network.model.dtype == torch.float32 else 0.25
    all_attend = len(branch.planes) >= 2 * network.model.config.get_text_config().num_hidden_layers
    if not all_attend or _gap(read, stock[: len(read)]) > tolerance:
        return "packed input changes its output"
    return "decoding in a batch changes its output" if _gap(written, stock[len(read) :]) > tolerance else None


def _fast_logits(network: Network, branch: Branch, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
    """At each token of the last prompt, and at each of its reply."""
    request, trie = GenerationRequest("", len(_REPLY)), Trie([])
    replies = [GenerationJob("", request, prompt, len(_REPLY), vocabulary) for prompt in _PROMPTS]
    paths: list[Tokens] = [trie.add(prompt, 0) for prompt in _PROMPTS]
    batch, rows = DecodeBatch(replies), list(range(len(replies)))
    chunk = next(packed.run(network, branch, trie, set(paths[-1]), len(trie.tokens)))
    batch.join([(path[-1], reply) for path, reply in zip(paths, replies, strict=True)], branch.planes, chunk)
    written = []
    for step, token in enumerate(_REPLY):
        batch.advance()
        positions = [len(prompt) + step for prompt in _PROMPTS]
        written.append(network.packed([token] * len(rows), positions, rows, batch.attend)[-1])
    return chunk.logits, torch.stack(written)


def _gap(ours: Tensor, stock: Tensor) -> float:
    return float((ours.float().log_softmax(-1) - stock.float().log_softmax(-1)).nan_to_num().abs().mean())
