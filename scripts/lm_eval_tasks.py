"""Loads every built-in task of lm-eval up to its data, and writes the table of them and its page.

`make lm-eval-tasks` runs it with the slim image's packages alone. Nothing can be fetched.
"""

import re
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

PAGE = Path(__file__).parents[1] / "docs/reference/lm-eval-tasks.md"
_MOST_NAMED = 4
# As reported in https://github.com/EleutherAI/lm-evaluation-harness/issues/3171. Only the hub can tell.
_SCRIPTED = {
    *(
        f"EleutherAI/{name}"
        for name in ("advanced_ai_risk", "arithmetic", "hendrycks_ethics", "logiqa", "mutual")
    ),
    *(f"EleutherAI/{name}" for name in ("persona", "pile", "sycophancy", "unscramble")),
    *(f"bigbio/{name}" for name in ("meddialog", "mediqa_qa", "meqsum", "pubmed_qa")),
    *("allenai/math_qa", "allenai/qasper", "allenai/social_i_qa", "asi/wikitext_fr", "baber/logiqa2"),
    *("CogComp/mc_taco", "corypaik/prost", "csebuetnlp/xlsum", "demelin/moral_stories"),
}


class _ReachedItsData(Exception):
    pass


def confine() -> None:
    """As in a cluster with no way out."""

    def refuse(event: str, _: Any) -> None:
        if event in ("socket.getaddrinfo", "socket.connect"):
            raise ConnectionError("it fetches something when it is imported")

    sys.addaudithook(refuse)


def problem_of(tasks: Any, name: str) -> str:
    from lm_eval.filters import build_filter_ensemble

    from evalrun.evaluators.lm_eval import loader, planner, requests

    made, imported = [], set(sys.modules)

    def stop(*_: Any, **__: Any) -> None:
        raise _ReachedItsData

    def before(task: Any) -> None:
        task.download = stop
        made.append(task)

    try:
        with loader.before_each_task(before), suppress(_ReachedItsData):
            tasks.load([name])
        [task] = made
        for each in task.config.filter_list or ():
            steps = [[step["function"], step] for step in each["filter"]]
            build_filter_ensemble(each["name"], steps)
        if getattr(task, "MULTIMODAL", False):
            return planner.MULTIMODAL
        if getattr(task, "UNSAFE_CODE", False) and not _uses_the_sandbox(tasks.task_index[name].yaml_path):
            return planner.UNSAFE.partition(". ")[0]
        if task.config.output_type == "generate_until":
            requests.sampling(task.config.generation_kwargs or {})
        if task.config.use_prompt:
            import promptsource  # noqa: F401
    except (Exception, SystemExit) as error:
        # lm-eval keeps a module that it failed to import, and would report the next task's function missing.
        for module in sys.modules.keys() - imported:
            if module.startswith("lm_eval.tasks."):
                del sys.modules[module]
        if package := loader.missing_package(error):
            return f"it needs `pip install {package}`"
        text = re.sub(r"/[^\s'\"]*/site-packages/(lm_eval/tasks/)?", "", " ".join(str(error).split()))
        return (
            text
            if isinstance(error, ValueError)
            else f"lm-eval fails on it: {type(error).__name__}: {text[:160]}"
        )
    return ""


def is_scripted(entry: Any) -> bool:
    config = entry.cfg or {}
    return config.get("dataset_path") in _SCRIPTED and "custom_dataset" not in config


def _uses_the_sandbox(file: Path) -> bool:
    sources = "".join(path.read_text() for path in file.parent.glob("*.py"))
    return 'load("code_eval")' in sources or file.parent.name == "cruxeval"


def members(config: Any) -> list[str]:
    """The names in a group's list, at any depth."""
    if isinstance(config, dict):
        return members(config.get("task") or config.get("group"))
    return [name for each in config for name in members(each)] if isinstance(config, list) else [config]


def survey() -> list[Any]:
    from lm_eval.tasks import TaskManager

    from evalrun.evaluators.lm_eval import index, loader, patches
    from evalrun.evaluators.lm_eval.runtime import Programs, Runtime
    from evalrun_api.code_execution import CodeExecution

    class WithTheHub(Runtime):
        def load_metric(self, real: Any, path: str, *arguments: Any, **options: Any) -> Any:
            """Prepare fetches a metric's script, as it does the data."""
            return super().load_metric(real, path) if path == "code_eval" else SimpleNamespace(compute=None)

    tasks = TaskManager()
    entries, problems = dict(tasks.task_index), {}

    def problem(name: str) -> str:
        if name not in problems:
            entry = entries[name]
            if entry.kind.name in ("TASK", "PY_TASK"):
                problems[name] = loader.SCRIPT if is_scripted(entry) else problem_of(tasks, name)
            else:
                names = sorted(entry.tags) if entry.kind.name == "TAG" else members(entry.cfg["task"])
                problems[name] = next(filter(None, (of_member(name, each) for each in names)), "")
        return problems[name]

    def of_member(group: str, name: str) -> str:
        if name not in entries or name == group:
            return f"lm-eval lists {name} in it, and has no such task"
        return problem(name)

    tags = defaultdict(list)
    for entry in entries.values():
        for name in entry.tags if entry.kind.name == "TAG" else ():
            tags[name].append(entry.name)
    listed = []
    with (
        tempfile.TemporaryDirectory() as folder,
        WithTheHub(Programs(CodeExecution()), Path(folder)).entered(),
    ):
        for name, entry in sorted(entries.items()):
            file = str(entry.yaml_path.relative_to(patches.BUILT_IN)) if entry.yaml_path else ""
            kind = entry.kind.name.lower().removeprefix("py_")
            short = file.replace(f"/{name}.yaml", "/*.yaml")
            listed.append(index.Listed(name, kind, short, ",".join(sorted(tags[name])), problem(name)))
    return listed


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_NAMED else f"{len(names)}, such as {names[0]}"


def page(listed: list[Any]) -> str:
    from evalrun.evaluators.lm_eval import index

    tasks = [each for each in listed if each.kind == "task"]
    loading, failing = sum(not each.problem for each in tasks), defaultdict(list)
    for each in tasks:
        if each.problem:
            failing[each.file.partition("/")[0], each.problem].append(f"`{each.name}`")
    rows = "".join(
        f"| {family} | {_some(names)} | {why.replace('|', '/')} |\n"
        for (family, why), names in sorted(failing.items())
    )
    return f"""# lm-eval's built-in tasks

<!-- Generated by `make lm-eval-tasks`. Do not edit. -->

Of the {len(tasks):,} tasks of lm-eval {index.VERSION}, **{loading:,} ({loading / len(tasks):.1%}) load**
on the slim image.
[built_in.tsv](../../runner/evalrun/evaluators/lm_eval/built_in.tsv) has a line for each task, group and
tag, and `evalrun benchmarks WORD` searches it.

A task loads if its YAML is read, its Python is imported, its filters are built, and our engines have its
generation settings. Its data, and any metric from the hub, were not fetched. A package that it imports
only to score is not seen here; prepare tries one row, and names such a package before the model runs.

These do not load. Installing a package may show that a task needs another. A task whose dataset is a script
fails in lm-eval too, and [a copy of the data mends it](../guide/lm-eval.md#your-own-tasks). The table
has only some of
[those reported](https://github.com/EleutherAI/lm-evaluation-harness/issues/3171); prepare names any other.

| Folder | Tasks | Why |
|---|---|---|
{rows}"""


if __name__ == "__main__":
    confine()
    from evalrun.evaluators.lm_eval.index import TABLE, Listed

    found = survey()
    TABLE.write_text("".join("\t".join(line) + "\n" for line in [Listed._fields, *found]), "utf-8")
    PAGE.write_text(page(found), "utf-8")
