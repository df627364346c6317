"""What lies under a checkpoints prefix, and whether each upload is whole."""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from evalrun.engines import weight_files
from evalrun.models.raw import METADATA, TRAINER_FOLDER
from evalrun.storage import FileInfo, NotFound, Storage, uris
from evalrun_api.fleet.intervals import Counts, Pattern
from evalrun_api.fleet.spec import Checkpoints

RAW_FILE = re.compile(r"(?!.*-rank[1-9])(.+?)(?:-rank0)?\.pt")
_RAW_SHARD = re.compile(rb"__\d+_\d+\.distcp")
_WEIGHTS = re.compile(r"(?:adapter_model|model|pytorch_model)(?:-\d+-of-\d+)?\.(?:safetensors|bin)")
_SHARD = re.compile(r"(.+)-(\d+)-of-(\d{1,6})(\.\w+)")
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
_LONGEST_HEADER = 100 * 2**20


@dataclass(frozen=True)
class Upload:
    step: int
    counts: Counts
    path: str
    files: dict[str, str] = field(default_factory=dict)
    """File name to version. Empty for a trainer's single file."""
    version: str = ""
    """That file's."""

    @property
    def is_adapter(self) -> bool:
        return any(name.startswith("adapter_") for name in self.files)

    @property
    def is_raw(self) -> bool:
        is_sharded = any(name.endswith((".distcp", METADATA)) for name in self.files)
        return not self.files or (is_sharded and not any(map(_WEIGHTS.fullmatch, self.files)))


def listing(entries: Iterable[FileInfo], watched: Checkpoints) -> list[Upload]:
    """In step order. Of several at one step, an exported one wins, and then the one of the later epoch."""
    pattern = Pattern(watched.pattern)
    by_path: dict[str, Upload] = {}
    for entry in entries:
        path = uris.below(watched.uri, entry.uri)
        folder, _, name = path.rpartition("/")
        if folder.endswith(f"/{TRAINER_FOLDER}") and not pattern.read(folder):
            folder, name = uris.parent(folder), uris.join(TRAINER_FOLDER, name)
        if counts := pattern.read(folder):
            by_path.setdefault(folder, Upload(pattern.step(counts), counts, folder)).files[name] = (
                entry.version
            )
        elif (raw := RAW_FILE.fullmatch(path)) and (counts := pattern.read(raw[1]) or pattern.read(path)):
            by_path[path] = Upload(pattern.step(counts), counts, path, version=entry.version)
    ranked = sorted(by_path.values(), key=lambda u: (u.step, not u.is_raw, u.counts.get("ep", 0), u.path))
    return list({upload.step: upload for upload in ranked}.values())


def lacking(storage: Storage, watched: Checkpoints, upload: Upload, *, has_tokenizer: bool) -> list[str]:
    """Empty when the upload is whole. With `has_tokenizer`, the tokenizer comes from elsewhere."""
    folder, files = uris.join(watched.uri, upload.path), upload.files
    if upload.is_raw:
        return _lacking_in_raw(storage, folder, files, watched.marker)
    needed = ["adapter_config.json" if upload.is_adapter else "config.json", *filter(None, [watched.marker])]
    if not (upload.is_adapter or has_tokenizer):
        needed += ["tokenizer_config.json", next((n for n in _VOCABULARIES if n in files), _VOCABULARIES[0])]
    missing = [name for name in (*needed, *_weights(upload)) if name not in files]
    if not missing and (index := weight_files.index_of(weight_files.SAFE)) in files:
        with suppress(NotFound, ValueError, TypeError):  # prepare says what is wrong with it
            listed = dict(json.loads(storage.read(uris.join(folder, index))))
            named = weight_files.chosen(weight_files.SAFE, files, listed)
            missing = [name for name in named if name not in files]
    return missing or [f"the rest of {name}" for name in files if _is_cut_short(storage, folder, name, files)]


def _lacking_in_raw(storage: Storage, uri: str, files: Mapping[str, str], marker: str | None) -> list[str]:
    """torch writes .metadata last, but an uploader need not. It names the shards in plain text."""
    if not files:
        return [] if uris.scheme(uri) or zipfile.is_zipfile(uri) else ["its end"]
    inner = f"{TRAINER_FOLDER}/" if any(name.startswith(f"{TRAINER_FOLDER}/") for name in files) else ""
    needed = [inner + METADATA, *filter(None, [marker])]
    with suppress(NotFound):
        shards = _RAW_SHARD.findall(storage.read(uris.join(uri, needed[0])))
        needed += [inner + name.decode() for name in sorted(set(shards))]
    return [name for name in needed if name not in files]


def _weights(upload: Upload) -> Iterator[str]:
    present = sorted(filter(_WEIGHTS.fullmatch, upload.files), key=lambda name: name.endswith(".bin"))
    if not present:
        yield "adapter_model.safetensors" if upload.is_adapter else "model.safetensors"
    elif shard := _SHARD.fullmatch(present[0]):
        stem, number, count, ending = shard.groups()
        yield f"{stem}{ending}.index.json"
        yield from (f"{stem}-{n:0{len(number)}}-of-{count}{ending}" for n in range(1, int(count) + 1))


def _is_cut_short(storage: Storage, folder: str, name: str, files: Mapping[str, str]) -> bool:
    """An S3 object appears whole, but a file on a volume grows. A safetensors header tells the full size."""
    if uris.scheme(folder) or not (name.endswith(".safetensors") and _WEIGHTS.fullmatch(name)):
        return False
    uri, size = uris.join(folder, name), int(files[name].partition("-")[0])
    try:
        start = 8 + min(int.from_bytes(storage.read(uri, 8), "little"), _LONGEST_HEADER)
        tensors = json.loads(storage.read(uri, start)[8:])
        return bool(
            size < start + max(t["data_offsets"][1] for n, t in tensors.items() if n != "__metadata__")
        )
    except (NotFound, ValueError, KeyError, TypeError, AttributeError):
        return True
