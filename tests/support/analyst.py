"""A scripted analyst: it writes the code that it was given, and answers with what that really printed."""

import json

from tests.support.endpoint import chat

TOOL = "python_code_sandbox"


def action(code):
    return f"Thought: I will run code.\nAction: {TOOL}\nAction Input:\n```python\n{code}\n```"


def analyst(scripts):
    """`scripts` maps a part of a question to its steps. The last step's output becomes the answer."""

    def answer(request):
        messages = request.body["messages"]
        asked = max(
            i for i, each in enumerate(messages) if any(part in str(each["content"]) for part in scripts)
        )
        steps = next(steps for part, steps in scripts.items() if part in messages[asked]["content"])
        done = sum(message["role"] == "assistant" for message in messages[asked:])
        printed = messages[-1]["content"].removeprefix("Observation:\n")
        if "tools" not in request.body:
            return chat(action(steps[done]) if done < len(steps) else f"Final Answer: {printed}")
        if done == len(steps):
            return chat(printed)
        function = {"name": TOOL, "arguments": json.dumps({"code": steps[done]})}
        return chat(
            None, "tool_calls", tool_calls=[{"id": f"c{done}", "type": "function", "function": function}]
        )

    return answer
