"""A fleet's arena, from kubectl apply to the dashboard."""

import pytest

from e2e.support import panels
from e2e.support.kubectl import eventually
from tests.support.battles import prefers_longer
from tests.support.endpoint import chat

pytestmark = pytest.mark.fast

# The judge prefers the longer reply, so that is two wins and two ties.
REPLIES = {"wordy": ["long", "long", "a", "b"], "terse": ["no", "no", "c", "d"]}
RATINGS = pytest.approx({"wordy": 1095.4, "terse": 904.6}, abs=0.05)


def answer(request):
    replies = REPLIES.get(request.body["model"])
    return chat(replies[int(request.text[-1])]) if replies else prefers_longer(request)


@pytest.mark.long
def test_a_fleet_rates_its_models_in_status_and_on_the_dashboard(space, scripted, prometheus):
    scripted.handler, endpoint = answer, {"url": space.cluster.from_pods(scripted.url)}
    questions = space.put_rows("questions.jsonl", [{"question": f"Question {number}"} for number in range(4)])
    template = {
        "judge": {"name": "judge", "endpoint": endpoint},
        "evaluators": [{"label": "chat", "evalType": "arena", "dataset": {"uri": questions}}],
        "gates": [{"evaluator": "chat", "metric": "elo", "group": "wordy", "min": 1000}],
    }
    models = [{"name": name, "endpoint": endpoint} for name in REPLIES]

    status = space.fleet("duel", template, models=models).wait_until_ready()

    assert status["runs"]["ready"] == 3, status
    assert {rating["model"]: rating["value"] for rating in status["ratings"]} == RATINGS

    def panel():
        chosen = {"namespace": space.name, "fleet": "duel", "run": "", "evaluator": "", "metric": ""}
        shown = panels.shown(prometheus, **chosen)
        columns = [
            shown["leaderboard", "Arena ratings, with their 95% intervals", each]
            for each in ("Elo", "Low", "High")
        ]
        return columns if all(columns) else None

    assert eventually(panel, "the ratings in Prometheus") == [
        {f"chat duel {each['model']} duel-ratings": pytest.approx(each[part]) for each in status["ratings"]}
        for part in ("value", "low", "high")
    ]
