"""Folders and archives as their writers leave them."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from evalrun.core.errors import InvalidInput
from evalrun.datasets import limits

CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}


def content_of(path):
    """One row, whose question is the file's path."""
    row = {"question": path, "target": "a"}
    if path.endswith(".arrow"):
        table = pa.Table.from_pylist([row])
        with pa.ipc.new_stream(content := io.BytesIO(), table.schema) as stream:
            stream.write_table(table)
        return content.getvalue()
    return pd.DataFrame([row]).to_parquet() if path.endswith(".parquet") else json.dumps(row).encode()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, each in files.items():
            archive.writestr(name, each)
    return content.getvalue()


@pytest.fixture(params=["set", "set.zip"])
def files_read(request, rows, tmp_path):
    """Saves these paths in a folder or an archive, and says which of them gave rows."""

    def files_read(paths, **settings):
        files = {path: content_of(path) for path in paths.split()}
        (tmp_path / "set.zip").write_bytes(zipped(files))
        zipfile.ZipFile(tmp_path / "set.zip").extractall(tmp_path / "set")
        return " ".join(row["question"] for row in rows(request.param, **settings))

    return files_read


@pytest.mark.parametrize(
    ("data", "leftovers", "settings"),
    [
        ("part-0.parquet", "_temporary/0/task_1/part-0.parquet _SUCCESS _metadata", {}),
        ("part-0 part-1", "_committed_7 _started_7 _spark_metadata/0", {"format": "jsonl"}),
        ("_a.jsonl _id=1/b.jsonl", "__MACOSX/a.jsonl .ipynb_checkpoints/b.jsonl", {}),
        ("data-00000-of-00001.arrow", "state.json dataset_info.json cache-f6a1030bc864f3b4.arrow", {}),
        ("a.jsonl state.json", "a.jsonl.gz a.jsonl.zst a.arrow a.zip pictures.zip", {}),
        ("test/dev_ops_test.jsonl test/law_test.jsonl", "README.md", {}),
        ("contest.jsonl development.jsonl restraint.jsonl", "", {}),
    ],
)
def test_only_the_data_is_read(files_read, data, leftovers, settings):
    assert files_read(f"{data} {leftovers}", **settings) == data


@pytest.mark.parametrize(
    ("split", "chosen", "others"),
    [
        ("test", "data/test-00000-of-00001.parquet", "data/train-00000-of-00001.parquet"),
        ("test", "a_test.jsonl b_test.jsonl", "a_dev.jsonl unit_test_dev.jsonl"),
        ("test", "eval/Test.jsonl", "eval/Train.jsonl"),
        ("dev", "dev/a.jsonl", "test/a.jsonl test/dev_ops.jsonl"),
        ("train", "train.jsonl", "heldout.jsonl"),
        ("test", "split=test/0.parquet", "split=train/0.parquet"),
        ("hard", "hard-00000-of-00001.parquet", "easy-00000-of-00001.parquet"),
        ("hard", "hard/data-00000-of-00001.arrow", "easy/data-00000-of-00001.arrow dataset_dict.json"),
    ],
)
def test_split_is_asked_for_and_then_chosen(files_read, split, chosen, others):
    paths = f"{chosen} {others}"
    with pytest.raises(InvalidInput, match=rf"several splits: .*{split} \(.*dataset\.split"):
        files_read(paths)
    assert files_read(paths, split=split) == chosen
    assert set(files_read(paths, split="all").split()) == set(paths.split()) - {"dataset_dict.json"}


@pytest.mark.parametrize(
    ("paths", "settings", "message"),
    [
        ("train.jsonl test.jsonl", {"split": "dev"}, r"no split 'dev': it holds test \(test.jsonl\), train"),
        ("trainset.jsonl testset.jsonl", {}, "several splits"),
        ("trainData.jsonl testData.jsonl", {}, "several splits"),
        ("test.jsonl fewshot.jsonl", {}, "several splits"),
        ("a.jsonl", {"split": "test"}, "no split 'test'"),
        ("a/test-00000-of-00001.arrow all/test-00000-of-00001.arrow", {"split": "test"}, "subsets: a, all"),
        ("dev/law.jsonl test/law.jsonl", {"fileColumn": "subject"}, "several splits"),
        ("a.jsonl a.parquet", {}, "the same rows twice"),
        ("data-00000-of-00001.arrow data-00000-of-00002.arrow", {}, "shards of several saves"),
        ("data-00000-of-00003.arrow data-00002-of-00003.arrow", {}, "only 2 of 3 shards"),
        ("part-0.parquet _delta_log/00000000000000000000.json", {}, "Delta Lake"),
        ("data/0.parquet metadata/v1.metadata.json", {}, "Iceberg"),
    ],
)
def test_folder_that_would_give_other_rows_than_meant_is_refused(files_read, paths, settings, message):
    with pytest.raises(InvalidInput, match=message):
        files_read(paths, **settings)


def test_file_column_may_name_the_splits(files_read):
    assert files_read("test.jsonl train.jsonl", fileColumn="split") == "test.jsonl train.jsonl"


def test_glob_takes_a_split_of_all_subsets(files_read, rows):
    chosen = "a/test-00000-of-00001.arrow b/test-00000-of-00001.arrow"
    files_read(f"{chosen} a/train-00000-of-00001.arrow", split="all")
    assert [row["question"] for row in rows("set/**", split="test")] == chosen.split()


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_partitions_and_split_reach_a_run(bench, request, where):
    subjects = ["007", "a/b c", None]
    table = pd.DataFrame({"question": list("abc"), "target": "x", "reply": list("xxy"), "subject": subjects})
    for split, each in {"test": table, "train": table.assign(reply="z")}.items():
        each.to_parquet(bench.folder / "set" / split, partition_cols=["subject"])
    uri = "set"
    if where == "s3":
        uri, client = request.getfixturevalue("bucket"), request.getfixturevalue("s3_server").client()
        for path in bench.folder.rglob("*.parquet"):
            client.upload_file(path, uri.removeprefix("s3://"), str(path.relative_to(bench.folder)))
    fields = {"keys": {"prediction": "reply"}, "metrics": ["exact_match"]}
    assert "dataset.split" in bench.score("key2_qa", uri, **fields).refusal()
    run = bench.score("key2_qa", uri, dataset={"split": "test"}, **fields)
    assert run.values == {"exact_match": pytest.approx(2 / 3)}
    assert dict(zip(run.column("question"), run.column("subject"), strict=True)) == dict(
        zip("abc", subjects, strict=True)
    )


@pytest.mark.parametrize("suffix", CODECS)
def test_compressed_file_is_read_whole_or_refused(rows, monkeypatch, suffix):
    first, second = (CODECS[suffix](content_of(name) + b"\n") for name in "ab")
    assert [row["question"] for row in rows(f"a.jsonl.{suffix}", first + second)] == ["a", "b"]
    with pytest.raises(InvalidInput, match="damaged or cut-off"):
        rows(f"a.jsonl.{suffix}", first + second[:-9])
    monkeypatch.setattr(limits, "UNPACKED_SIZE", limits.MIB)
    with pytest.raises(InvalidInput, match="unpacks to more than"):
        rows(f"a.jsonl.{suffix}", CODECS[suffix](b"\n" * 2 * limits.MIB))


def test_rows_of_an_archive_name_their_file(read):
    records = read("a.zip", zipped({"in/law.jsonl": content_of("q")}), fileColumn="subject")
    assert [(each.place, each.columns["subject"]) for each in records] == [
        ("a.zip/in/law.jsonl line 1", "law")
    ]
    assert read("a.jsonl.zip", zipped({"a": content_of("q")}))[0].place == "a.jsonl.zip/a line 1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({}), "holds no files"),
        (zipped({"a.jsonl": "{}"})[:-9], "damaged or cut-off zip"),
        (zipped({"b.zip": zipped({"a.jsonl": "{}"})}), "archive within an archive"),
        (zipped({"a.jsonl": "\n" * 2 * limits.MIB}), "unpacks to more than"),
    ],
    ids=["empty", "cut", "nested", "large"],
)
def test_bad_archive_is_refused(rows, monkeypatch, content, message):
    monkeypatch.setattr(limits, "UNPACKED_SIZE", limits.MIB)
    with pytest.raises(InvalidInput, match=message):
        rows("a.zip", content)
