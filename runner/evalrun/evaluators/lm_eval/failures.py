"""From whatever a task's code raises to an error that says what to do."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalrun.core.errors import EvalrunError, InvalidInput, InvalidRow, Unavailable
from evalrun_api import reports

_DISTRIBUTIONS = {
    "bs4": "beautifulsoup4",
    "comet": "unbabel-comet",
    "cv2": "opencv-python",
    "fugashi": "'fugashi[unidic-lite]'",
    "Levenshtein": "levenshtein",
    "PIL": "pillow",
}
SCRIPT = "its dataset on the hub is a script, which `datasets` no longer runs"
_MIRROR = "Where the hub is out of reach, copy the data with `evalrun mirror` and set mirror."


def missing_package(error: BaseException | None) -> str | None:
    """Task files often raise an error of their own in place of the first."""
    while error:
        if isinstance(error, ModuleNotFoundError) and error.name:
            module = error.name.partition(".")[0]
            return _DISTRIBUTIONS.get(module, module.replace("_", "-"))
        error = error.__cause__ or error.__context__
    return None


def described(error: BaseException) -> str:
    text = re.sub(r"(https?://[^\s?'\"]+)\?[^\s'\"]*", r"\1", " ".join(str(error).split()))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name} line {frame.lineno}: {text[:600]}"


def is_termination(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code == reports.EXIT_TERMINATED


def scripted(task: str) -> InvalidInput:
    return InvalidInput(
        f"{task} cannot run, here or in lm-eval: {SCRIPT}. Copy the task's YAML into lmEval.includePath, and "
        "set its dataset_path to a copy of the data in Parquet or JSON.",
        "DatasetNotFound",
    )


@contextmanager
def explained(task: str) -> Iterator[None]:
    try:
        yield
    except EvalrunError:
        raise
    except InvalidRow as error:
        raise InvalidInput(f"{task}: {error.message}", "InvalidData") from error
    except (Exception, SystemExit) as error:  # some tasks exit when they are imported
        if is_termination(error):
            raise
        if package := missing_package(error):
            advice = f"Run `pip install {package}`; on a cluster, use a runner image that has it."
            raise InvalidInput(f"{task} needs {package}. {advice}", "MissingExtra") from error
        if "Dataset scripts are no longer supported" in str(error):  # a plain RuntimeError
            raise scripted(task) from error
        if isinstance(error, ConnectionError | TimeoutError):
            raise Unavailable(f"{task} cannot reach its data: {described(error)} {_MIRROR}") from error
        if type(error).__module__.startswith(("datasets", "huggingface_hub")):
            message = f"{task} cannot load its data: {described(error)} {_MIRROR}"
            raise InvalidInput(message, "DatasetNotFound") from error
        raise InvalidInput(f"lm-eval failed on {task}: {described(error)}", "BadTask") from error
