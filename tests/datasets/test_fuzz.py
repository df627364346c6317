"""Damaged files of every format, and odd replies: a result or a refusal, within a cap on time and memory."""

import subprocess
import sys

from tests.support.needs import ROOT


def test_no_input_gives_a_traceback_or_a_hang(tmp_path):
    ended = subprocess.run(
        [sys.executable, "-m", "tests.support.fuzz", tmp_path, "250"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr[-4000:]
    read, refused = map(int, ended.stdout.split())
    assert min(read, refused) > 100
