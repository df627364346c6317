"""A GPT-2 with random weights, small enough for an emulated CPU."""

import math

from tests.support.needs import GPT2_MODEL

TEXT = "The river rose after three days of rain."


def save(folder):
    """Returns the model's perplexity on TEXT, from transformers' own loss."""
    import torch
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(GPT2_MODEL)
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=16, n_head=2, initializer_range=0.3)).eval()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    tokens = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(TEXT)]])
    return math.exp(model(tokens, labels=tokens).loss.item())
