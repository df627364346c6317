"""From a trainer's checkpoint and its base config to safetensors, on the CPU."""

import math
import pickle
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.state_dict_loader import load

from evalrun.engines.torch.loading import text_model_class
from evalrun.models.raw import METADATA

_SHARD_SIZE = "1GB"
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# A trainer's state holds objects of these beside the weights: its random state, its clock, its settings.
_PASSED_OVER = re.compile(
    r"(numpy|datetime|collections|composer|streaming|torchmetrics|omegaconf|typing|transformers)\.[\w.]+"
    r"|torch\.torch_version\.TorchVersion|argparse\.Namespace|pathlib\.(_local\.)?\w*Path"
    r"|builtins\.(dict|list|int|float|str|tuple|frozenset|range|slice)"
)
_CONTAINERS: dict[str, Any] = {"collections.defaultdict": lambda *_: {}, "collections.deque": lambda *_: []}
_METADATA_CLASSES = re.compile(
    r"torch\.distributed\.checkpoint\.metadata\.(\w*Metadata|MetadataIndex|TensorProperties|StorageMeta"
    r"|_MEM_FORMAT_ENCODING)|torch\.distributed\.checkpoint\.filesystem\._StorageInfo"
    r"|torch\.Size|torch\.serialization\._get_layout"
)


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
        shards = _Shards(raw)
        chosen = _model_names(shards.tensors, expected)
        tensors = shards.read(chosen.values(), scratch)
    else:
        [file] = raw.iterdir()
        tensors = _tensors_in(file)
        chosen = _model_names(tensors, expected)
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


def _model_names(stored: Collection[str], expected: Set[str]) -> dict[str, str]:
    """The model's name for each of its tensors, to the stored one.

    Trainers nest the model under keys of their own, so it is taken to lie where most of its names are found.
    """
    plain = {_WRAPPERS.sub("", name): name for name in stored}
    starts = ((name, at) for name in plain for at in (0, *(dot.end() for dot in re.finditer(r"\.", name))))
    counts = Counter(name[:at] for name, at in starts if name[at:] in expected)
    if not counts:
        found = f"such as {min(plain)}" if plain else "of which there are none"
        raise ValueError(
            f"no tensor of baseConfig's model, such as {max(expected)}, is among its own, {found}"
        )
    most = max(counts.values())
    prefix, *others = sorted(each for each, count in counts.items() if count == most)
    if others:
        raise ValueError(f"it holds two models, under {prefix!r} and {others[0]!r}. Save one alone")
    parts = {name.partition(".")[0] for name in expected}
    below = {name.removeprefix(prefix): own for name, own in plain.items() if name.startswith(prefix)}
    return {name: own for name, own in below.items() if name.partition(".")[0] in parts}


class _Shards(FileSystemReader):
    """A torch.distributed.checkpoint folder. torch reads each tensor with weights_only, and nothing else."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        with (folder / METADATA).open("rb") as file:
            self._metadata: Metadata = MetadataUnpickler(file).load()
        entries = self._metadata.state_dict_metadata.items()
        self.tensors = {name: each for name, each in entries if isinstance(each, TensorStorageMetadata)}
        named = {each.relative_path for each in self._metadata.storage_data.values()}
        if absent := sorted(named - {file.name for file in folder.iterdir()}):
            raise ValueError(f"it lacks {absent[0]}, so its upload may not be complete")

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return self._metadata

    def read(self, names: Iterable[str], scratch: Path) -> dict[str, Tensor]:
        """The tensors lie in files in `scratch`, so that a model need not fit in memory."""
        state = {name: self._empty(name, scratch / str(number)) for number, name in enumerate(names)}
        with warnings.catch_warnings(action="ignore"):  # that there is no process group
            load(state, storage_reader=self, no_dist=True)
        return state

    def _empty(self, name: str, file: Path) -> Tensor:
        stored = self.tensors[name]
        count = math.prod(stored.size)
        # torch would leave the rest as zeros.
        if sum(math.prod(chunk.sizes) for chunk in stored.chunks) < count:
            raise ValueError(f"its shards hold only a part of {name}")
        return torch.from_file(str(file), True, count, dtype=stored.properties.dtype).view(stored.size)


# Reading a trainer's pickles without running anything that they name.
class _Placeholder:
    """Stands in for an object that is no weight, so that its own class is neither imported nor called."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _tensors_in(path: Path) -> dict[str, Tensor]:
    """Of a file from torch.save, by their dotted paths. They are mapped, not read into memory."""
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    if foreign := sorted(name for name in named if not _PASSED_OVER.fullmatch(name)):
        raise _refusal(foreign[0])
    with torch.serialization.safe_globals([(_CONTAINERS.get(name, _Placeholder), name) for name in named]):
        return dict(_tensors(torch.load(path, "cpu", weights_only=True, mmap=True), ""))


def _tensors(value: Any, path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path[1:], value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _tensors(item, f"{path}.{name}")


class MetadataUnpickler(pickle.Unpickler):
    """For a sharded checkpoint's .metadata, which torch itself reads with the whole of pickle."""

    def find_class(self, module: str, name: str) -> Any:
        if _METADATA_CLASSES.fullmatch(f"{module}.{name}"):
            return super().find_class(module, name)
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if module.startswith("pathlib") and name.endswith("Path"):
            return PurePosixPath
        raise _refusal(f"{module}.{name}")


def _refusal(name: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"it names {name!r:.200}, and is read with weights_only, which runs no code. Save the weights alone"
    )
