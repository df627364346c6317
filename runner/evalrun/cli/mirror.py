"""`evalrun mirror`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from evalrun.cli import EXIT_FAILED, flags
from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.evaluators.lm_eval import index
from evalrun.storage import Storage, uris
from evalrun_api import catalog


def main(
    target: str, names: list[str], lm_eval: list[str] | None = None, include_path: str | None = None
) -> int:
    """One benchmark that cannot be had, such as a gated one, does not hold up the others."""
    known, storage, target = catalog.benchmarks(), Storage(), uris.absolute(target, Path.cwd())
    tasks = [*flags.listed(lm_eval), *(name for name in names if name not in known)]
    if not include_path and (unknown := [name for name in tasks if name not in index.built_in()]):
        near = index.nearest(unknown[0], [*known, *index.built_in()])
        advice = f"Did you mean {', '.join(near)}?" if near else f"The catalog has {', '.join(known)}."
        raise InvalidInput(f"There is no benchmark {unknown[0]}, and no such lm-eval task. {advice}")
    if tasks:
        index.require_release()
    folder = include_path and uris.absolute(include_path, Path.cwd())
    copies: list[tuple[str, Callable[[], str]]] = [
        *(
            (n, partial(_benchmark, storage, target, n))
            for n in (names if names or tasks else known)
            if n in known
        ),
        *((name, partial(_task, storage, target, name, folder)) for name in tasks),
    ]
    failed = []
    for name, copy in copies:
        try:
            print(f"{name}: {copy()}")
        except EvalrunError as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            failed.append(name)
    field = "lmEval" if tasks else "benchmark"
    print(f"Not copied: {', '.join(failed)}." if failed else f"Beside `{field}`, set `mirror: {target}`.")
    return EXIT_FAILED if failed else 0


def _benchmark(storage: Storage, target: str, name: str) -> str:
    benchmark = catalog.benchmarks()[name]
    files = [file for source in benchmark.sources for file in storage.find(source)]
    for file in files:
        with storage.local_copy(file) as copy:
            storage.write(catalog.mirrored(file, target), copy)
    return f"{len(files)} copied. {benchmark.credit}. Licence: {benchmark.licence}."


def _task(storage: Storage, target: str, name: str, include_path: str | None) -> str:
    from evalrun.evaluators.lm_eval import planner

    count = planner.fill_mirror(storage, target, name, include_path)
    return f"{count} copied. Each dataset's own licence holds."
