"""Giving up the stage's credentials, once the task has its data."""

import os
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass

import fsspec  # type: ignore[import-untyped]
from dotenv import find_dotenv
from inspect_ai._util import dotenv

from evalrun.evaluators.inspect_ai import credentials


@dataclass(frozen=True)
class Withheld:
    variables: list[str]
    places: list[str]


def drop_variables(passed: Collection[str]) -> Withheld:
    """Those of a .env file too, which Inspect would otherwise read again."""
    dotenv.init_dotenv()
    places = [*credentials.places(os.environ, passed), *filter(None, [find_dotenv(usecwd=True)])]
    vars(dotenv)["find_dotenv"] = lambda **_: ""
    for name in (names := credentials.variables(os.environ, passed)):
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # The clients that fetched the task's data are signed in.
    for kind in fsspec.registry.values():
        kind.clear_instance_cache()
    if boto3 := sys.modules.get("boto3"):
        vars(boto3)["DEFAULT_SESSION"] = None
    return Withheld(names, places)


def hide_files(withheld: Withheld, temporary: str) -> set[str] | None:
    """Other processes' environments and memory too. Gives the folders in which new files cannot be read.

    None where the system cannot do it.
    """
    os.environ["TMPDIR"] = tempfile.tempdir = temporary
    try:
        from evalrun.sandbox.confinement import hide

        return hide(withheld.places)
    except (OSError, AttributeError):  # no Landlock, or no Linux
        return None
