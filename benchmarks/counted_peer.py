"""lm-eval's own command, which also writes to tokens.txt how many tokens went through the model."""

import importlib.metadata
import sys
from pathlib import Path

SMALLEST_VOCABULARY = 10_000
counts: list[int] = []


def count_embedded_tokens() -> None:
    import torch

    forward = torch.nn.Embedding.forward

    def counting(layer, tokens):
        if layer.num_embeddings > SMALLEST_VOCABULARY:  # not a table of positions
            counts.append(tokens.numel())
        return forward(layer, tokens)

    torch.nn.Embedding.forward = counting


def count_uncached_prompt_tokens() -> None:
    """Runs in vLLM's environment, and takes from lm-eval's only what that one lacks."""
    sys.path += map(str, Path(__file__).parents[1].glob(".tools/lm-eval/lib/*/site-packages"))
    import vllm

    generate, version = vllm.LLM.generate, importlib.metadata.version

    def counting(*arguments, **settings):
        outputs = generate(*arguments, **settings)
        counts.extend(len(each.prompt_token_ids) - (each.num_cached_tokens or 0) for each in outputs)
        return outputs

    vllm.LLM.generate = counting
    # The CPU build is installed under another name than the one that lm-eval looks up.
    importlib.metadata.version = lambda name: vllm.__version__ if name == "vllm" else version(name)


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules would hide libraries of the same name
    count_uncached_prompt_tokens() if "vllm" in sys.argv else count_embedded_tokens()
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
    Path("tokens.txt").write_text(str(sum(counts)))
