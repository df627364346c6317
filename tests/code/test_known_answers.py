"""Published solutions get the verdicts that are known for them."""

import gzip
import json

from evalrun.code import read_problem, run_tests
from evalrun_api.code_execution import CodeExecution

HUMAN_EVAL = {"question": "prompt", "tests": "test", "entryPoint": "entry_point"}


def not_passed(rows, columns, solution, seconds):
    settings = CodeExecution(timeoutSeconds=seconds)
    problems = (read_problem({key: row[column] for key, column in columns.items()}) for row in rows)
    results = (
        run_tests(problem, row[solution], settings) for problem, row in zip(problems, rows, strict=True)
    )
    return {
        row["task_id"]: result for row, result in zip(rows, results, strict=True) if result.status != "passed"
    }


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_all_canonical_human_eval_solutions_pass(data):
    rows = lines(gzip.decompress((data / "humaneval/HumanEval.jsonl.gz").read_bytes()))
    assert (len(rows), not_passed(rows, HUMAN_EVAL, "canonical_solution", 10)) == (164, {})


def test_gpt4_gets_its_published_flags_but_for_a_missing_import(data):
    """Task 133 uses math without importing it. Its harness let an earlier task's import stand in."""
    (path,) = (data / "humaneval-gpt4").glob("*.jsonl")
    rows = lines(path.read_text())
    results = not_passed(rows, HUMAN_EVAL, "solution", 3)
    assert results.keys() == {row["task_id"] for row in rows if not row["is_solved"]} | {"HumanEval/133"}
    assert "name 'math' is not defined" in results["HumanEval/133"].output
    assert len(rows) - len(results) == 140


def test_composers_pairs_pass_but_for_its_one_wrong_case(data):
    rows = lines((data / "humaneval-composer/human_eval.jsonl").read_text())
    columns = {"question": "prompt", "inputs": "test_inputs", "outputs": "test_outputs"}
    results = not_passed(rows, columns | {"entryPoint": "entry_point"}, "canonical_solution", 10)
    assert (len(rows), list(results)) == (164, ["HumanEval/70"])
    assert "for ([],) expected [1, 4, 2, 3], got []" in results["HumanEval/70"].output


def test_all_mbpp_solutions_pass(data):
    rows = json.loads((data / "mbpp/sanitized-mbpp.json").read_text())
    columns = {"question": "prompt", "tests": "test_list", "setup": "test_imports"}
    assert (len(rows), not_passed(rows, columns, "code", 60)) == (427, {})
