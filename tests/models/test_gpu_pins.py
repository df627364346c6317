"""Which files of weights are pinned, and in which precision they will run."""

import json

import pytest

from evalrun.core.errors import InvalidInput
from evalrun.engines import weight_files
from evalrun.models import pinning, sources
from evalrun.storage import Storage
from evalrun_api.model import Model

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
WHOLE, MTP, MAKERS = "model.safetensors", "mtp.safetensors", "consolidated.safetensors"


def pinned(folder, files=(WHOLE,), listed=(), index=WHOLE, config=None, gpus=1, **fields):
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 99} | (config or {})))
    for name in set(files) - {path.name for path in folder.iterdir()}:
        (folder / name).write_text(name)
    if listed:
        names = {f"weight.{number}": name for number, name in enumerate([*listed, *listed])}
        (folder / f"{index}.index.json").write_text(json.dumps({"weight_map": names}))
    return pinning.pin(Storage(), Model.model_validate({"name": str(folder), **fields}), "", gpus=gpus)


@pytest.mark.parametrize(
    ("files", "listed", "kept"),
    [
        ([*SHARDS, MTP], [*SHARDS, MTP], [*SHARDS, MTP]),  # GLM-4.6
        ([*SHARDS, MAKERS, "model-old.safetensors"], SHARDS, SHARDS),
        ([WHOLE, MTP], [WHOLE, MTP], [WHOLE, MTP]),
        (["layers-0.safetensors", MAKERS], ["layers-0.safetensors"], ["layers-0.safetensors"]),
        ([WHOLE, MAKERS], [], [WHOLE]),
        ([WHOLE], SHARDS, [WHOLE]),  # saved whole over an earlier save in shards
    ],
)
def test_the_index_decides_which_weights_are_pinned_and_swapped(tmp_path, files, listed, kept):
    assert [name for name in pinned(tmp_path, files, listed).weights.files if name in files] == kept
    assert [path.name for path in weight_files.in_folder(str(tmp_path))] == kept


@pytest.mark.parametrize(
    ("files", "listed", "words"),
    [
        (SHARDS, [*SHARDS, MTP], "lacks 1 of the 3 .* such as mtp.safetensors"),
        (SHARDS[:1], SHARDS, "lacks 1 of the 2"),
        (SHARDS, [*SHARDS, "../other/model.safetensors"], "lacks 1 of the 3"),
        ([*SHARDS, "extra.bin"], [*SHARDS, "extra.bin"], "such as extra.bin"),
        ([*SHARDS, WHOLE], SHARDS, "two sets of weights"),
    ],
)
def test_prepare_refuses_files_that_do_not_match_their_index(tmp_path, files, listed, words):
    with pytest.raises(InvalidInput, match=words):
        pinned(tmp_path, files, listed)


@pytest.mark.parametrize(("listed", "kept"), [(SHARDS, []), ([WHOLE], [f"{WHOLE}.index.json"])])
def test_an_index_that_outlived_its_shards_is_not_downloaded(bucket, listed, kept):
    index = json.dumps({"weight_map": dict(enumerate(listed))})
    for name, text in {"config.json": "{}", WHOLE: "", f"{WHOLE}.index.json": index}.items():
        Storage().write(f"{bucket}/model/{name}", text.encode())
    found = sources.pin(Storage(), f"{bucket}/model", None, trusted=False, weights=True)
    assert list(found.files) == ["config.json", WHOLE, *kept]


def test_pickled_weights_have_an_index_too(tmp_path):
    files = ["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"]
    with pytest.raises(InvalidInput, match="lacks 1 of the 2"):
        pinned(tmp_path, files[:1], files, "pytorch_model.bin", trustRemoteCode=True)
    assert pinned(tmp_path, files, trustRemoteCode=True).weights.files.keys() >= set(files)


@pytest.mark.parametrize(
    ("own", "on_a_gpu"),
    [("float32", "bfloat16"), (None, "bfloat16"), ("bfloat16", "bfloat16"), ("float16", "float16")],
)
def test_auto_takes_16_bits_on_a_gpu_alone(tmp_path, own, on_a_gpu):
    found = [pinned(tmp_path, config={"dtype": own}, gpus=gpus).dtype for gpus in (0, 1)]
    assert found == ["float32", on_a_gpu]
    assert pinned(tmp_path, config={"dtype": own}, dtype="float32").dtype == "float32"


def test_stated_bfloat16_never_reuses_what_auto_may_have_computed_in_float16(tmp_path):
    auto, stated = (pinned(tmp_path, dtype=dtype) for dtype in ("auto", "bfloat16"))
    assert (auto.dtype, stated.dtype) == ("bfloat16", "bfloat16")
    assert auto.key != stated.key
