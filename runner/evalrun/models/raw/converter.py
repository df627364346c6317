"""From a trainer's checkpoint and its base config to safetensors, on the CPU."""

import tempfile
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from evalrun.engines.torch.loading import text_model_class
from evalrun.models.raw import METADATA, names, pickles
from evalrun.models.raw.shards import Shards

_SHARD_SIZE = "1GB"


def convert(raw: Path, base: str, output: Path, trusted: bool) -> None:
    """`raw` is a folder with the .pt or the shards. The weights keep their precision."""
    config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=trusted)
    with torch.device("meta"):
        empty = text_model_class(config).from_config(config, trust_remote_code=trusted)
    with tempfile.TemporaryDirectory() as scratch, _quiet():
        state = _read(raw, empty.state_dict().keys(), Path(scratch))
        _check_shapes_and_ties(empty, state)
        dtypes = {tensor.dtype for tensor in state.values() if tensor.is_floating_point()}
        model, report = type(empty).from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=dtypes.pop() if len(dtypes) == 1 else torch.float32,
            output_loading_info=True,
        )
        # transformers fills absent weights with random numbers, and drops those that it has no place for.
        if absent := sorted(report["missing_keys"]):
            raise ValueError(
                f"it lacks {len(absent)} of the weights of baseConfig's model, such as {absent[0]}"
            )
        if spare := sorted(report["unexpected_keys"]):
            raise ValueError(f"baseConfig's model has no place for {len(spare)} weights, such as {spare[0]}")
        # Saving checks it. The base's file is the one that is used.
        model.generation_config = transformers.GenerationConfig()  # type: ignore[no-untyped-call]
        model.save_pretrained(output, max_shard_size=_SHARD_SIZE)


def _read(raw: Path, expected: Set[str], scratch: Path) -> dict[str, Tensor]:
    if (raw / METADATA).exists():
        shards = Shards(raw)
        chosen = names.of_model(shards.tensors, expected)
        tensors = shards.read(chosen.values(), scratch)
    else:
        [file] = raw.iterdir()
        tensors = pickles.tensors_in(file)
        chosen = names.of_model(tensors, expected)
    return {name: tensors[stored] for name, stored in chosen.items()}


def _check_shapes_and_ties(empty: Any, state: dict[str, Tensor]) -> None:
    first_names: dict[int, str] = {}
    for name, wanted in empty.state_dict(keep_vars=True).items():
        if name not in state:
            continue
        if state[name].shape != wanted.shape:
            shapes = (
                f"{name} has the shape {list(state[name].shape)}, and {list(wanted.shape)} in baseConfig's"
            )
            raise ValueError(f"{shapes} model. If tokens were added, set vocab_size in a copy of that config")
        first = first_names.setdefault(id(wanted), name)
        if first != name and not state[first].equal(state.pop(name)):
            advice = "Set tie_word_embeddings to false in a copy of that config"
            raise ValueError(f"{name} differs from {first}, but baseConfig ties them. {advice}")


@contextmanager
def _quiet() -> Iterator[None]:
    """The errors here say all that transformers' report would."""
    logging: Any = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
