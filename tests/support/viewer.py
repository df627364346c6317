"""`evalrun view` in a process of its own, and results for it to show."""

import contextlib
import os
import re
import subprocess

from tests.support.runs import COMMAND

HOSTILE = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
QUALITY = {"alpha": 3, "beta": 2, "gamma": 1}


@contextlib.contextmanager
def viewer(uri, *flags, **environment):
    command = [COMMAND, "view", str(uri), "--port", "0", *flags]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            announced = process.stderr.readline()
            found = re.search(r"http://\S+(?=/)", announced)
            assert found, announced + process.stderr.read()
            yield found[0]
        finally:
            process.terminate()
            assert "Traceback" not in process.communicate()[1]


def sums(right, count=40):
    """The first `right` rows are answered rightly."""
    return [
        {
            "question": f"What is {n} + 1?",
            "target": n + 1,
            "reply": f"The answer is {n + 1 if n < right else 0}.",
            "half": "even" if n % 2 == 0 else "odd",
        }
        for n in range(count)
    ]


def responses(questions=4):
    return [
        {"question": f"Name topic {n}.", "model": model, "response": f"Topic {n}" + "!" * quality}
        for n in range(questions)
        for model, quality in QUALITY.items()
    ]
