"""The `evalrun` command. Commands are imported only when they run, so that --help is instant."""

import argparse
import importlib
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from evalrun.errors import EvalrunError, InvalidInput

EXIT_FAILED, EXIT_INVALID, EXIT_BLOCKED, EXIT_INTERRUPTED = 1, 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    logging.basicConfig(format="warning: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = importlib.import_module(f"evalrun.cli.{arguments.pop('command')}")
    try:
        return int(command.main(**arguments))
    except (EvalrunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_INVALID if isinstance(error, InvalidInput) else EXIT_FAILED
    except KeyboardInterrupt:
        print("Interrupted. Finished work is stored; the same command goes on from there.", file=sys.stderr)
        return EXIT_INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evalrun",
        description="Evaluates language models as an EvalRun manifest says.",
        epilog="Exit codes: 0 done, 1 the run failed, 2 invalid manifest or data, 3 a gate blocks.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    run = command("run", "Run a manifest here. An unfinished execution of it resumes.")
    validate = command("validate", "Check a manifest and its data, and show a prompt. No model is loaded.")
    compare = command("compare", "Compare two results row by row: B minus A.")
    for each in (run, validate):
        each.add_argument("-f", "--file", type=Path, required=True, help="the manifest")
    compare.add_argument("first", metavar="A", help="URI of a summary.json, latest.json or passed.json")
    compare.add_argument("second", metavar="B", help="the same, for the result to judge")
    for each in (run, compare):
        each.add_argument("--json", dest="as_json", action="store_true", help="print JSON, not a table")
    return parser
