"""Which of a folder's files are a model's weights. Prepare pins these, and the engines read these."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

SAFE, PICKLED = "model.safetensors", "pytorch_model.bin"


def index_of(whole: str) -> str:
    """`whole` is the name of weights that are not divided."""
    return f"{whole}.index.json"


def listed(index: Mapping[str, Any]) -> list[str]:
    mapped = index.get("weight_map")
    return sorted({str(name) for name in mapped.values()}) if isinstance(mapped, dict) else []


def chosen(whole: str, names: Collection[str], index: Mapping[str, Any]) -> list[str]:
    """The index decides, and may name files that are not among `names`. It is empty if there is none."""
    stem, ending = whole.split(".")
    files = listed(index)
    # save_pretrained removes the shards of an earlier save, and leaves their index.
    if files and (whole not in names or any(name in names for name in files)):
        return files
    found = sorted(name for name in names if name.endswith(f".{ending}"))
    # Some repositories hold the same weights a second time, in their makers' own layout.
    return [name for name in found if name.startswith(stem)] or (found if whole == SAFE else [])


def in_folder(folder: str) -> list[Path]:
    """Empty for pickled weights."""
    index, names = Path(folder, index_of(SAFE)), [path.name for path in Path(folder).glob("*.safetensors")]
    content = json.loads(index.read_bytes()) if names and index.is_file() else {}
    return [Path(folder, name) for name in chosen(SAFE, names, content)]
