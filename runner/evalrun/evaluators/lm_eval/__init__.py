"""lm-evaluation-harness's tasks, unchanged. It builds the requests and scores them; our engines answer.

`index`, `settings`, `state` and `task` import no part of lm-eval. The others are imported when a task runs.
"""
