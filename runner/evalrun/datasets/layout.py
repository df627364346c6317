"""Which files of a folder or an archive hold its rows. Only their paths within it are looked at."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from posixpath import basename, dirname
from urllib.parse import unquote

from evalrun.core.errors import InvalidInput
from evalrun.core.warnings import warn
from evalrun.datasets import formats

ALL_SPLITS = "all"
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|dev|test(?:ing)?|eval|few[-_]?shot)(?:set|data)?(?![a-z])"
)
_SHARD = re.compile(r"(?P<set>.+)-(?P<number>\d{5})-of-(?P<total>\d{5})(?:-[0-9a-f]{16})?\.[^/]+")
_INCIDENTAL = re.compile(r"README.*|LICENSE.*|dataset_(?:infos?|dict)\.json|cache-[0-9a-f]{16}.*\.arrow")
_TRANSACTION_LOGS = {
    "a Delta Lake": re.compile(r"(?:^|/)_delta_log/"),
    "an Iceberg": re.compile(r"(?:^|/)metadata/[^/]*\.metadata\.json$"),
}


def data_files(location: str, paths: list[str], has_format: bool) -> list[str]:
    """Leaves out what writers and people put beside the data. `location` is what messages call the folder."""
    for kind, log in _TRANSACTION_LOGS.items():
        if any(map(log.search, paths)):
            raise InvalidInput(
                f"{location} holds {kind} table, whose files include deleted and replaced rows. "
                "Write the table's rows to plain Parquet, and name that."
            )
    saved = {dirname(path) for path in paths if basename(path) == "dataset_info.json"}
    kept = [
        path
        for path in paths
        if not _is_leftover(path, location)
        and not (len(paths) > 1 and _INCIDENTAL.fullmatch(basename(path)))
        and not (basename(path) == "state.json" and dirname(path) in saved)
    ]
    # An archive beside data files is mostly their download, or pictures.
    known = [path for path in kept if formats.format_of(path) or (has_format and not formats.is_zip(path))]
    if not (known := known or list(filter(formats.is_zip, kept))):
        raise InvalidInput(
            f"{location} names no file of a known format ({', '.join(formats.READERS)}, compressed or not). "
            "If it is one of these under another name, set dataset.format."
        )
    known = _without_copies(location, known)
    if others := sorted(set(paths) - set(known)):
        warn(f"{location}: passed over {len(others)} files that are not data: {_some(others)}")
    return known


def partition_columns(path: str) -> dict[str, str | None]:
    """Hive, Spark and pyarrow move a column into the folders' names: subject=law/part-0.parquet."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def splits(paths: list[str], every_path: list[str]) -> dict[str, str]:
    """Each file's split, or "". A word that all of the paths share tells none apart."""
    saved = [dirname(path) for path in every_path if basename(path) == "dataset_dict.json"]
    sets = _grouped(_shard_sets(paths), dirname)
    words = {path: _SPLIT_WORD.findall(dirname(path).lower()) + split_words(basename(path)) for path in paths}
    shared = set.intersection(*map(set, words.values()))

    def split(path: str) -> str:
        if "/" in path and dirname(dirname(path)) in saved:
            return basename(dirname(path))
        if (shard := _SHARD.fullmatch(path)) and len(sets[dirname(path)]) > 1:
            return basename(shard["set"])
        return next((word for word in words[path] if word not in shared), "")

    return {path: split(path) for path in paths}


def split_words(name: str) -> list[str]:
    """The last comes first: unit_test_dev.csv is of the split dev."""
    return _SPLIT_WORD.findall(name.lower())[::-1]


def refuse_several_splits(location: str, split_of: dict[str, str]) -> None:
    names = set(split_of.values())
    if len(names - {""}) > 1 or names == {"train", ""}:
        raise InvalidInput(
            f"{location} holds several splits: {_listed(split_of)}. Narrow the URI to the files of one. For "
            f"dataset.uri you can instead set dataset.split to one of them, or to {ALL_SPLITS}.",
            "InvalidData",
        )


def of_split(location: str, split_of: dict[str, str], split: str) -> list[str]:
    chosen = [path for path, name in split_of.items() if name.lower() == split.lower()]
    chosen = chosen or [
        path for path, name in split_of.items() if not name and split.lower() in split_words(path)
    ]
    if not chosen and not any(split_of.values()) and split.lower() in split_words(basename(location)):
        return list(split_of)
    if not chosen:
        found = f"it holds {_listed(split_of)}" if any(split_of.values()) else "no file is named for it"
        raise InvalidInput(f"{location} has no split {split!r}: {found}. Correct or remove dataset.split.")
    subsets = sorted({dirname(name) for name in _shard_sets(chosen)})
    if len(subsets) > 1 and "*" not in location:
        raise InvalidInput(
            f"{location} has the split {split!r} in several subsets: {_some(subsets)}. Add one to the URI, "
            "or end the URI in /** to take them all."
        )
    if unnamed := [path for path, name in split_of.items() if not name and path not in chosen]:
        warn(f"{location}: passed over {len(unnamed)} files of no split: {_some(unnamed)}")
    return chosen


def check_shards(location: str, paths: list[str]) -> None:
    """Saving again with another number of shards leaves the old ones in place."""
    for shards in _shard_sets(paths).values():
        totals, numbers = {int(each["total"]) for each in shards}, {each["number"] for each in shards}
        if len(totals) > 1 or len(numbers) < len(shards):
            raise InvalidInput(
                f"{location} holds the shards of several saves: {_some([each[0] for each in shards])}. "
                "Delete the old ones, or narrow the URI with a glob."
            )
        if len(shards) < max(totals):
            raise InvalidInput(
                f"{location} holds only {len(shards)} of {max(totals)} shards. Copy the others there or, "
                "to score only these, take the -of-N out of their names."
            )


def _shard_sets(paths: list[str]) -> dict[str, list[re.Match[str]]]:
    found = defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, paths)):
        found[shard["set"]].append(shard)
    return found


def _is_leftover(path: str, location: str) -> bool:
    """Spark's _temporary/ and _committed_1, or a zip's __MACOSX/. What the URI spells out is meant."""
    *folders, name = path.split("/")
    marked = [each for each in folders if "=" not in each] + ([] if formats.format_of(name) else [name])
    return any(each.startswith("_") and each not in location.split("/") for each in marked)


def _without_copies(location: str, paths: list[str]) -> list[str]:
    """test.csv beside test.csv.gz or test.parquet would count each row twice."""

    def stem(path: str) -> str:
        return formats.unpacked_name(path).rpartition(".")[0] if formats.format_of(path) else path

    kept = []
    for copies in _grouped(paths, stem).values():
        plain = [each for each in copies if formats.unpacked_name(each) == each]
        originals = [each for each in plain if formats.format_of(each) != "arrow"] or plain or copies
        if len(originals) > 1:
            raise InvalidInput(
                f"{location} seems to hold the same rows twice: {_some(originals)}. Narrow the URI to one "
                "format with a glob such as *.parquet. If their rows differ, rename one."
            )
        kept += originals
    return sorted(kept)


def _grouped(paths: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups


def _listed(split_of: dict[str, str]) -> str:
    groups = _grouped(split_of, split_of.__getitem__)
    return _some([f"{name or 'unnamed'} ({paths[0]})" for name, paths in sorted(groups.items())], 12)


def _some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
