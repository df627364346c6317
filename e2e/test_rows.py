"""Images, tools, schemas and stdin on a cluster, where each stage has only its own image's packages."""

import pytest

from tests.engines import test_images as images
from tests.support import vision

pytestmark = pytest.mark.fast


def test_each_kind_of_row_runs_with_its_files_on_s3(space, tmp_path):
    folder = vision.build("llava", tmp_path)
    for name, content in images.FILES.items():
        space.put(f"data/{name}", content)
    tool = {"name": "clock", "parameters": {"type": "object", "properties": {}}}
    rows = {
        "key2_qa": [row | {"target": "1"} for row in images.ROWS],
        "tool_call": [{"question": "Hello.", "tools": [tool], "calls": []}],
        "freeform": [{"schema": {"type": "array"}, "reply": "[]"}],
        "code": [{"stdin": ["2"], "stdout": ["4"], "reply": "print(2 * int(input()))"}],
    }
    evaluators = [
        {
            "label": kind,
            "evalType": kind,
            "dataset": {
                "uri": space.put_rows(f"data/{kind}.jsonl", given),
                "keys": {"prediction": "reply"} if "reply" in given[0] else {},
            },
            "prompt": {"template": "{{ question }}"} if kind == "key2_qa" else {},
            "generation": {"maxTokens": images.TOKENS},
        }
        for kind, given in rows.items()
    ]
    summary = space.run(model={"name": space.put_folder("model", tmp_path)}, evaluators=evaluators).summary()
    seen, *others = (space.samples(summary, kind) for kind in rows)
    assert [sample["generated_ans"] for sample in seen] == [reply for reply, _ in images.stock(folder)]
    # The random model never ends its turn, and a reply that is cut off earns nothing for calling no tool.
    assert [sample["eval_score"] for [sample] in others] == [0, 1, 1]
    assert [summary["evaluators"]["tool_call"][count] for count in ("valid", "truncated")] == [1, 1]
