from hypothesis import given
from hypothesis import strategies as st

from evalrun_api import reports
from evalrun_api.execution import execution_id
from evalrun_api.spec import EvalRunSpec

EVALUATOR = {"label": "e", "evalType": "key2_qa", "dataset": {"uri": "d"}}
ENDPOINT = {"url": "https://example.com/v1"}


def identity(uid="uid", **fields):
    spec = {"model": {"name": "m", "endpoint": ENDPOINT}, "evaluators": [EVALUATOR], "output": {"uri": "o"}}
    return execution_id(uid, EvalRunSpec.model_validate(spec | fields))


@given(st.text(), st.integers(1, 300))
def test_a_report_of_any_length_survives_a_noisy_log(text, repeats):
    report = reports.Failed(reason="R", message=text * repeats)
    log = "".join(f"progress 5%{line}\nother output\n" for line in reports.encode("abc", report))
    assert reports.decode("abc", log.splitlines()) == [report]


def test_torn_reports_and_those_of_another_execution_are_passed_over():
    long, whole = reports.Failed(reason="R", message="x" * 9000), reports.Progress(done=1, total=2)
    log = reports.encode("abc", long)[::2] + reports.encode("other", long) + reports.encode("abc", whole)
    assert reports.decode("abc", log) == [whole]


def test_only_edits_that_affect_results_start_a_new_execution():
    kept = [
        {"suspend": True, "shards": 4, "resources": {"limits": {"memory": "1Gi"}}},
        {"storage": {"secretRef": {"name": "s3"}}},
        {"evaluators": [EVALUATOR | {"weight": 2, "generation": {"temperature": 0}}]},
        {"model": {"name": "m", "endpoint": ENDPOINT | {"tokenBudget": 5}}},
    ]
    assert {identity(**fields) for fields in kept} == {identity()}
    new = [
        {"uid": "other"},
        {"rerun": "1"},
        {"model": {"name": "m"}},
        {"evaluators": [EVALUATOR | {"metrics": ["token_f1"]}]},
    ]
    assert len({identity(**fields) for fields in new} - {identity()}) == len(new)
