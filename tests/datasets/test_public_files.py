import pytest

from evalrun.datasets import lookup

MMLU_COLUMNS = ["question", "A", "B", "C", "D", "answer"]


@pytest.mark.parametrize(
    ("uri", "column", "settings", "count"),
    [
        ("arc/arc_easy.jsonl", "query", {}, 2376),
        ("bbh-outputs/date*-255000.json", "prediction", {}, 250),
        ("humaneval/HumanEval.jsonl.gz", "entry_point", {}, 164),
        ("llmfao/crowd-comparisons.csv", "winner", {}, 8931),
        ("mbpp/sanitized-mbpp.json", "test_list.0", {}, 427),
        ("mmlu/test", "answer", {"columns": MMLU_COLUMNS}, 550),
        ("mmlu/dev", "answer", {"columns": MMLU_COLUMNS}, 20),
        ("mt-bench/mt_bench/reference_answer/gpt-4.jsonl", "choices.0.turns.0", {}, 30),
        ("truthfulqa/TruthfulQA.csv", "type", {}, 817),
    ],
)
def test_public_file_has_its_published_rows(rows, data, uri, column, settings, count):
    read = rows(str(data / uri), wanted=[column], **settings)
    assert len([row for row in read if lookup(row, column)]) == len(read) == count
