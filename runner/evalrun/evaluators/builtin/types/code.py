"""code: a programming task, with tests, with input and output pairs, or with stdin and stdout."""

from evalrun.core.errors import InvalidRow
from evalrun.datasets import as_list, as_text
from evalrun.evaluators.builtin.types.base import CONTEXT_BLOCK, Cells, EvalType, Keys

# With an entry point the question is the start of a program. Without one, only a test tells the
# model what to call its function.
_TEMPLATE = CONTEXT_BLOCK + (
    "{% if stdin is defined %}{{ question }}\n\nWrite a whole program that reads standard input and prints "
    "its answer, in one fenced block of Python.{% if not is_chat %}\n{% endif %}"
    "{% elif entryPoint and not is_chat %}{{ question }}{% else %}"
    "{{ question }}\n\n"
    "{% if not entryPoint and tests and tests is not string %}"
    "It must pass this test:\n{{ tests[0] }}\n\n{% endif %}"
    "Write the whole solution in one fenced block of Python.{% if not is_chat %}\n{% endif %}{% endif %}"
)


def _read(cells: Cells) -> Keys:
    keys: Keys = {key: as_text(cells.get(key)) or None for key in ("entryPoint", "language")}
    dataset = cells.evaluator.dataset
    named = dataset.keys.keys() | dataset.derive.keys()
    for key in ("tests", "setup", "inputs", "outputs"):
        # Where stdin is mapped, a column of one of these names is most likely its source.
        value = cells.get(key) if key in named or "stdin" not in named else None
        items = as_list(value)
        if items is None and value and key in ("inputs", "outputs"):
            raise InvalidRow("invalid_tests", f"{key} must be a list with one item for each case")
        keys[key] = (value or None) if items is None else items
    runs = {key: as_list(cells.get(key)) for key in ("stdin", "stdout")}
    if all(runs.values()):
        return keys | runs
    if not (keys["tests"] or keys["inputs"]) and any(map(cells.get, runs)):
        raise InvalidRow("invalid_tests", "stdin and stdout must be lists with one text for each run")
    return keys


CODE = EvalType(
    name="code",
    keys=("tests", "inputs", "outputs", "entryPoint", "setup", "language"),
    rare_keys=("stdin", "stdout"),
    read=_read,
    default_metric=lambda evaluator, keys: "pass@1",
    template=_TEMPLATE,
)
