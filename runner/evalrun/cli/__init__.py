"""The `evalrun` command. Commands are imported only when they run, so that --help is instant."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evalrun.core import gc_tuning, watchdog
from evalrun.core.errors import EvalrunError, InvalidInput

EXIT_FAILED, EXIT_INVALID, EXIT_BLOCKED = 1, 2, 3
_RESULT = "a summary.json, latest.json or passed.json, a run's folder, or an EvalRun's [NAMESPACE/]NAME"
_NAME = "a model, MODEL@STEP or a run"
_EXIT_INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A wrapper such as `timeout` passes on a signal that its child gets anyway.
_SAME_PRESS_SECONDS = 0.3
_SILENT_SECONDS = 1.0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    logging.addLevelName(logging.INFO, "note")
    logging.addLevelName(logging.WARNING, "warning")
    logging.basicConfig(format="%(levelname)s: %(message)s")
    for waits in ("evalrun.storage", "evalrun.engines", "evalrun.launch"):
        logging.getLogger(waits).setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a prompt may hold what the terminal lacks
    gc_tuning.skip_at_exit()
    try:
        with _interrupts_handled():
            command = importlib.import_module(f"evalrun.cli.{arguments.pop('command')}")
            return int(command.main(**arguments))
    except (EvalrunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_INVALID if isinstance(error, InvalidInput) else EXIT_FAILED
    except KeyboardInterrupt as interrupt:
        outcome = str(interrupt) or "Finished work is stored; the same command goes on from there."
        print(f"Interrupted. {outcome}", file=sys.stderr)
        return _EXIT_INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evalrun",
        description="Evaluates language models as an EvalRun manifest says.",
        epilog="Exit codes: 0 done, 1 the run failed, 2 invalid manifest or data, 3 a gate blocks.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    _add_run(command("run", "Run a manifest, or benchmarks by name. An unfinished execution resumes."))
    validate = command("validate", "Check a manifest and its data, and show a prompt. No model is loaded.")
    validate.add_argument("-f", "--file", type=Path, required=True, help="the manifest")
    estimate = command("estimate", "Count a run's requests and tokens, and the most that it can cost.")
    estimate.add_argument("-f", "--file", type=Path, required=True, help="the manifest")
    _add_json(estimate)
    _add_init(command("init", "Guess a dataset's eval type and keys, and write a manifest."))
    benchmarks = command("benchmarks", "List the catalog, or search it with lm-eval's and Inspect's tasks.")
    benchmarks.add_argument("words", metavar="WORD", nargs="*", help="each must be in a name or a title")
    benchmarks.add_argument("--all", dest="show_all", action="store_true", help="show every match")
    mirror = command("mirror", "Copy benchmarks' data from the hub, for a cluster that cannot reach it.")
    mirror.add_argument("target", metavar="URI", help="an s3:// prefix or a folder")
    mirror.add_argument("names", metavar="BENCHMARK", nargs="*", help="default: the whole catalog")
    _add_lm_eval(mirror.add_argument)
    merge = command("merge", "Add a LoRA adapter to its base model, and save the result.")
    merge.add_argument("adapter", metavar="ADAPTER", help="a hub id, an s3:// prefix or a folder")
    merge.add_argument("--base", metavar="NAME", help="default: the one that the adapter names")
    merge.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="a new folder")
    compare = command("compare", "Compare two results row by row: B minus A.")
    compare.add_argument(
        "folder", metavar="FOLDER", nargs="?", help=f"an output.uri; A and B are then {_NAME}"
    )
    compare.add_argument("first", metavar="A", help=_RESULT)
    compare.add_argument("second", metavar="B", help="the same, for the result to judge")
    _add_json(compare)
    _add_table(command("table", "Print models by benchmarks, with intervals."))
    _add_export(command("export", "Write a result as CSV, Parquet, JUnit XML or Markdown."))
    track = command("track", "Send stored results to the manifest's MLflow or W&B. Nothing is sent twice.")
    track.add_argument("-f", "--file", type=Path, required=True, help="the manifest")
    track.add_argument(
        "results", metavar="SUMMARY", nargs="*", help="default: the newest of each of its runs"
    )
    _add_view(command("view", "Serve the web viewer."))
    wait = command("wait", "Show the progress of a run or a fleet on a cluster, and exit as `run` would.")
    wait.add_argument("name", metavar="[NAMESPACE/]NAME")
    wait.add_argument("--timeout", type=float, metavar="SECONDS", help="then exit with 1; the run goes on")
    _add_json(wait)
    logs = command("logs", "Follow the logs of a run on a cluster, stage after stage.")
    logs.add_argument("name", metavar="[NAMESPACE/]NAME")
    logs.add_argument("--no-follow", action="store_true", help="print what is there now, and end")
    gc = command("gc", "Remove old responses that no unfinished run needs.")
    gc.add_argument("uri", metavar="URI", help="the runs' output.uri")
    gc.add_argument("--older-than", type=float, required=True, metavar="DAYS", help="stored this long ago")
    gc.add_argument("--dry-run", action="store_true", help="only say what would go")
    return parser


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON, not a table")


def _add_model(add: Callable[..., object]) -> None:
    add("--model", metavar="NAME", help="a hub id, a folder, or an endpoint's name for the model")
    add("--endpoint", metavar="URL", help="an OpenAI-compatible server that has the model")


def _add_lm_eval(add: Callable[..., object]) -> None:
    add("--lm-eval", action="append", metavar="TASKS", help="lm-eval's tasks, groups or tags, as a,b")
    add("--include-path", metavar="URI", help="a folder of your own lm-eval tasks")


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--file", type=Path, help="the manifest")
    _add_json(parser)
    add = parser.add_argument_group("without a manifest").add_argument
    add("--benchmark", action="append", metavar="NAME", help="may be given several times")
    _add_lm_eval(add)
    add("--num-fewshot", type=int, metavar="N", help="for --lm-eval; default: each task's own")
    add("--apply-chat-template", action="store_true", default=None, help="for --lm-eval, as in lm-eval")
    add("--inspect", action="append", metavar="TASK", help="as inspect_evals/gpqa_diamond, or FILE.py@NAME")
    add("--suite", action="append", metavar="NAME", help="a built-in suite, or a suite file")
    _add_model(add)
    add("--limit", type=int, metavar="N", help="use only the first rows")
    add("--mirror", metavar="URI", help="where `evalrun mirror` copied the data to")
    add("--output", metavar="URI", help="where the results go; default: results")


def _add_init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a file, a prefix or a glob")
    _add_model(parser.add_argument)
    parser.add_argument("-o", "--output", default="evalrun.yaml", help="default: evalrun.yaml; - prints it")


def _add_table(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", nargs="?", default="results", help="an output.uri; default: results")
    add("names", metavar="NAME", nargs="*", help=f"{_NAME}; default: all")
    add("--metric", action="append", default=[], help="shown where a benchmark has it; default: its first")
    _add_json(parser)


def _add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help=f"{_RESULT}; with NAME, an output.uri")
    add("name", metavar="NAME", nargs="?", help=_NAME)
    add("--format", choices=("csv", "parquet", "junit", "markdown"), help="default: by the output's name")
    add("-o", "--output", type=Path, metavar="FILE", help="default: stdout")
    add("--evaluator", metavar="LABEL", help="whose samples a CSV or Parquet file holds")
    add("--scores", action="store_true", help="a CSV or Parquet file holds the scores, not the samples")


def _add_view(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("uri", metavar="URI", help="an output.uri, a folder below it, or an EvalRun's [NAMESPACE/]NAME")
    add("--port", type=int, default=8765, metavar="N", help="default: 8765; 0 takes a free one")
    add("--host", default="127.0.0.1", help="any but a loopback address needs EVALRUN_VIEW_TOKEN")
    add("--allow-host", action="append", default=[], metavar="NAME", help="a name that browsers reach it by")
    _add_model(parser.add_argument_group("the data-analysis playground").add_argument)


@contextmanager
def _interrupts_handled() -> Iterator[None]:
    """Ctrl-C and SIGTERM. The first unwinds, which stores finished work; a second exits at once."""
    notice = threading.Timer(_SILENT_SECONDS, _say_why)
    notice.daemon = True
    first_at: float | None = None

    def interrupt(*_: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            notice.start()
            raise KeyboardInterrupt
        if time.monotonic() - first_at > _SAME_PRESS_SECONDS:
            _say("Ended without waiting. The same command goes on from what was stored before.")
            os._exit(_EXIT_INTERRUPTED)

    before = {each: signal.signal(each, interrupt) for each in _SIGNALS}
    try:
        yield
    finally:
        notice.cancel()
        for each, handler in before.items():
            signal.signal(each, handler)


def _say_why() -> None:
    _say(f"Stopping: waiting for {watchdog.latest() or 'the work in flight'}. Press Ctrl-C again to end now.")


def _say(text: str) -> None:
    # Past sys.stderr, whose lock the interrupted code may hold.
    os.write(2, f"\n{text}\n".encode(errors="replace"))
