"""All that the agent says to a model."""

from evalrun.core.requests import Message
from evalrun.evaluators.builtin.data_analysis.actions import TOOL

REVISION = 1
"""Part of its driver's name. Raise it when the agent would say or do something else."""

OBSERVATION = "Observation:"
NO_OUTPUT = "The code ran and printed nothing."
NO_MORE_STEPS = "No more code can be run. Give your final answer now."
CUT_OFF = "Your reply was cut off. Write less."

_SETTING = (
    "Answer a question about a table by running Python. Variables stay from one step to the next. pandas, "
    "numpy, scipy, scikit-learn, statsmodels and matplotlib are installed, and there is no network. "
    "Print what you need to see."
)
_FORM = f"""To run code, write this and stop:
Thought: what you will do
Action: {TOOL}
Action Input:
```python
your code
```
The output follows as "{OBSERVATION}". When you know the answer, write:
Final Answer: the answer"""
_CALL = f"To run code, call {TOOL} with the argument code. When you know the answer, reply without a call."

INSTRUCTIONS = {"text": f"{_SETTING}\n\n{_FORM}", "tools": f"{_SETTING} {_CALL}"}
REMINDERS = {
    "text": f"Your reply held neither code to run nor a final answer. {_FORM}",
    "tools": f"Your reply held neither a valid call nor an answer. {_CALL}",
}
TOOLS: tuple[Message, ...] = (
    {
        "type": "function",
        "function": {
            "name": TOOL,
            "description": "Runs Python and returns what it prints. Variables stay between calls.",
            "parameters": {
                "type": "object",
                "properties": {"code": {"type": "string", "description": "The Python code."}},
                "required": ["code"],
            },
        },
    },
)
