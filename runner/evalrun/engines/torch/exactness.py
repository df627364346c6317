"""Decides up to which length the fast path computes exactly what the stock model does."""

import sys

import torch

from evalrun.core.warnings import warn
from evalrun.engines import checkpoint
from evalrun.engines.torch import llama, packed
from evalrun.engines.torch.attention import Branch
from evalrun.engines.torch.network import Network
from evalrun.engines.torch.packed import Trie

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def exact_length(network: Network, branch: Branch) -> int:
    """The longest sequence for the fast path; 0 for none. Leaves `branch` with the model's planes."""
    text = network.model.config.get_text_config()
    network.has_own_pass = llama.suits(network.model)
    obstacle = _obstacle(network) or _trial(network, branch)
    if obstacle and network.has_own_pass:  # a later transformers may build these models otherwise
        network.has_own_pass = False
        obstacle = _obstacle(network) or _trial(network, branch)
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
    return None if network.model.is_backend_compatible() else "its attention cannot be replaced"


def _trial(network: Network, branch: Branch) -> str | None:
    """No list of architectures stays complete, so the last branch of a small trie is checked too."""
    sequence = [11, 12, 16, 17]
    trie = Trie([])
    trie.add([11, 12, 13, 14, 15], 0)
    nodes = trie.add(sequence, 0)
    try:
        (chunk,) = packed.run(network, branch, trie, set(nodes), len(trie.tokens))
    except Exception as error:
        if checkpoint.is_out_of_memory(error):
            raise
        return f"it fails on packed input ({error})"
    stock = network.plain(sequence, use_cache=False).logits[0]
    gap = (chunk.logits.float().log_softmax(-1) - stock.float().log_softmax(-1)).nan_to_num().abs().mean()
    tolerance = 1e-4 if network.model.dtype == torch.float32 else 0.25
    all_attend = len(branch.planes) >= 2 * network.model.config.get_text_config().num_hidden_layers
    return None if all_attend and gap <= tolerance else "packed input changes its output"
