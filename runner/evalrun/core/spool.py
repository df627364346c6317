"""A list in a temporary file, for values that would not all fit in memory."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    """Values are numbered from 0. Once they are all added, any thread may read."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        self._starts = array("q", [0])
        for value in values:
            self.add(value)

    def add(self, value: T) -> int:
        self._starts.append(self._starts[-1] + self._file.write(pickle.dumps(value)))
        return len(self._starts) - 2

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> T:
        self._file.flush()
        start, end = self._starts[number], self._starts[number + 1]
        value: T = pickle.loads(os.pread(self._file.fileno(), end - start, start))
        return value

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile("wb")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
