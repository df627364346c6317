"""A scripted model and sample tasks, for the tests of Inspect's tasks."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.endpoint import Reply


def asked(body):
    """What of a request a model's reply depends on."""
    tools = [{k: v for k, v in each["function"].items() if k != "strict"} for each in body.get("tools", [])]
    text = json.dumps([body["model"], body["messages"], tools, body.get("max_tokens")], sort_keys=True)
    return re.sub(r"\([0-9a-f]{8}\)", "(code)", text)  # a grader's prompt has a random one


def erratic(request):
    """Right about half the time, and answers otherwise if one character of a request differs."""
    body, text = request.body, request.text
    luck = hashlib.sha256(asked(body).encode()).digest()
    x, y = map(int, re.findall(r"(\d+) \+ (\d+)", text)[-1]) if " + " in text else (0, 0)
    offered = [each["function"]["name"] for each in body.get("tools", [])]
    number, message = x + y + luck[0] % 2, {}
    if body["model"] == "grader":
        content = f"So. GRADE: {'CI'[luck[0] % 2]}"
    elif "A) " in text:
        content = f"<think>ANSWER: C</think>ANSWER: {'AB'[luck[0] % 2]}"
    elif offered and luck[1] % 3:
        is_done = "submit" in offered and body["messages"][-1]["role"] == "tool"
        name, arguments = ("submit", {"answer": str(number)}) if is_done else ("add", {"x": x, "y": y})
        call = {"name": name, "arguments": json.dumps(arguments)}
        content, message = (
            None,
            {"tool_calls": [{"id": luck.hex()[:9], "type": "function", "function": call}]},
        )
    else:
        content = f"{'Well, ' * (luck[2] % 4)}it is {number}"
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    return Reply(
        {
            "id": "reply",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [choice | {"finish_reason": "tool_calls" if message else "stop"}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
        }
    )


def copy_tasks(folder):
    shutil.copytree(Path(__file__).parents[1] / "inspect_tasks" / "sample", folder / "tasks")


def task(name, args=None, **fields):
    return {"inspect": {"task": f"tasks/tasks.py@{name}", "args": args or {}}, **fields}


def inspect_eval(folder, url, names, *flags):
    command = [sys.executable, "-m", "inspect_ai._cli.main", "eval"]
    command += [f"tasks/tasks.py@{name}" for name in names]
    command += ["--model", "openai-api/here/scripted", "--model-role", "grader=openai-api/here/grader"]
    command += ["--log-format", "json", "--log-dir", "logs", "--display", "none", "--no-log-realtime"]
    command += ["--ctl-server", "false", *flags]
    variables = {"HERE_BASE_URL": url, "HERE_API_KEY": "none", "XDG_DATA_HOME": str(folder / "data")}
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)
    logs = [json.loads(path.read_text()) for path in (folder / "logs").glob("*_*.json")]
    return {log["eval"]["task"]: log for log in logs}


def figures(log, our_names):
    theirs = {}
    for score in log["results"]["scores"]:
        for metric, found in score["metrics"].items():
            if metric == "stderr":  # it is no score
                continue
            spellings = (metric, f"{score['name']}/{metric}", f"{score.get('reducer')}/{metric}")
            theirs[next(each for each in spellings if each in our_names)] = found["value"]
    return theirs
