"""EvalCallback in one process. e2e/test_training.py submits to a real cluster."""

import json
import socket
import threading
from functools import partial

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from transformers.integrations import TensorBoardCallback

import evalrun
from evalrun.integrations.training.schedule import Schedule
from evalrun.integrations.transformers import EvalCallback
from evalrun.launch import python
from tests.support import checkpoints, models, trainings
from tests.support.trainings import SCORE, TEXT, curve

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def tokenizer(model):
    return AutoTokenizer.from_pretrained(model)


@pytest.fixture
def trainer(model, tokenizer, tmp_path):
    return partial(trainings.trainer, model, tokenizer, tmp_path / "run")


class Damage(TrainerCallback):
    def __init__(self, step, factor):
        self.step, self.factor = step, factor

    def on_optimizer_step(self, args, state, control, model, **_):
        if state.global_step + 1 == self.step:
            model.lm_head.weight.data *= self.factor


class Listener(TrainerCallback):
    def __init__(self):
        self.heard = {}

    def on_log(self, args, state, control, logs, **_):
        self.heard |= {(state.global_step, key): value for key, value in logs.items()}


class Board(TensorBoardCallback):
    """transformers' own callback, with a writer that keeps what it gets."""

    def __init__(self):
        self.tb_writer, self.logging_dir, self.heard = self, "unused", {}
        self.add_text = self.flush = self.close = lambda *_: None

    def add_scalar(self, key, value, step):
        self.heard[step, key] = value


def test_scores_reach_the_other_callbacks_and_ignore_mixed_precision(trainer, tokenizer, tmp_path):
    listener, board, callback = Listener(), Board(), EvalCallback([TEXT])
    training = trainer([listener, board, callback], bf16=True, save_strategy="epoch", save_only_model=True)
    training.train()

    assert list(curve(training)) == list(callback.results) == [2, 4]
    assert [each.heard[2, SCORE] for each in (listener, board)] == [curve(training)[2]] * 2
    saved = AutoModelForCausalLM.from_pretrained(tmp_path / "run/checkpoint-4")
    again = evalrun.evaluate(saved, TEXT, tokenizer, tmp_path / "other")
    assert curve(training)[4] == pytest.approx(
        again.evaluators["text"].metrics["bits_per_byte"].value, rel=1e-7
    )


def test_a_drop_since_the_last_evaluation_stops_even_a_resumed_training(trainer):
    saving = {"save_strategy": "steps", "save_steps": 2}
    trainer([EvalCallback([TEXT], "2ba")], max_steps=2, **saving).train()
    callback = EvalCallback([TEXT], "2ba", gates=[checkpoints.GATE])
    training = trainer([Damage(3, 10), callback], max_steps=20, **saving)
    training.train(resume_from_checkpoint=True)

    assert (training.state.global_step, callback.blocked_at, list(curve(training))) == (4, 4, [2, 4])
    assert callback.results[4].gates[0].verdict == "failed"


def test_a_step_that_was_blocked_is_no_baseline_for_the_resumed_training(trainer):
    saving = {"save_strategy": "steps", "save_steps": 2, "max_steps": 20}
    first, second = (EvalCallback([TEXT], "2ba", gates=[checkpoints.GATE]) for _ in range(2))
    trainer([Damage(3, 10), first], **saving).train()
    training = trainer([second], **saving)
    training.train(resume_from_checkpoint=True)

    assert (first.blocked_at, second.blocked_at) == (4, 6)
    assert second.results[6].gates[0].baseline.value == curve(training)[2]


def test_the_best_step_is_the_baseline_also_of_a_resumed_training(trainer):
    saving, best = {"save_strategy": "steps", "save_steps": 3}, {"baseline": {"bestCheckpoint": True}}
    first, second = (
        EvalCallback([TEXT], "1ba", gates=[checkpoints.GATE | best | {"advisory": True}]) for _ in range(2)
    )
    trainer([Damage(1, 10), Damage(2, 0.1), Damage(3, 20), first], max_steps=3, **saving).train()
    training = trainer([second], max_steps=4, **saving)
    training.train(resume_from_checkpoint=True)

    bits = curve(training)
    assert bits[2] < bits[1] < bits[3]
    assert second.results[4].gates[0].baseline.value == bits[2]


@pytest.mark.parametrize(("gates", "last_step"), [([], 4), ([checkpoints.GATE | {"max": 99}], 2)])
def test_a_failed_evaluation_stops_the_training_only_under_a_gate(trainer, caplog, gates, last_step):
    callback = EvalCallback([TEXT], "2ba", gates=gates)
    training = trainer([Damage(2, float("nan")), callback])
    training.train()

    assert (training.state.global_step, curve(training)) == (last_step, {})
    assert "NaN" in str(callback.failures[2])
    assert "Step 2: The evaluation failed" in caplog.text


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"evaluators": [TEXT | {"dataset": {"rows": [{"body": "a"}]}}]}, "text"),
        ({"eval_interval": "1e3tok"}, "include_num_input_tokens_seen"),
        ({"eval_interval": "often"}, "500ba"),
        ({"submit": True, "output": "out"}, "save_strategy"),
    ],
)
def test_a_mistake_shows_before_the_first_step(trainer, options, advice, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    training = trainer([EvalCallback(**{"evaluators": [TEXT]} | options)])
    with pytest.raises(evalrun.InvalidInput, match=advice):
        training.train()
    assert training.state.global_step == 0


@pytest.mark.parametrize(
    ("interval", "steps"),
    [("4ba", [4, 8, 10]), ("1ep", [3, 6, 9, 10]), ("0.5dur", [5, 10]), ("250tok", [3, 5, 8, 10]), (0, [])],
)
def test_an_interval_fires_as_composers_does(tmp_path, interval, steps):
    counts = [{"ba": step, "ep": step // 3, "tok": 100 * step} for step in range(11)]
    schedule = Schedule("run", [TEXT], tmp_path, {"model": {"name": "any"}}, interval, counts[0], 10)
    taken = [schedule.take(each, False, each["ba"] == 10) for each in counts for _ in range(2)]
    assert [run.spec.step for run in taken if run] == steps


def test_a_cluster_that_hangs_and_then_is_down_holds_up_no_step(trainer, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}
    contexts = [{"name": "c", "context": {"cluster": "c"}}]
    (tmp_path / "config").write_text(
        json.dumps({"clusters": [cluster], "contexts": contexts, "current-context": "c"})
    )
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    is_over, submit = threading.Event(), python.submit
    monkeypatch.setattr(
        python, "submit", lambda *given, **named: is_over.wait(600) and submit(*given, **named)
    )

    class Release(TrainerCallback):
        def on_train_end(self, *_, **__):
            is_over.set()

    callback = EvalCallback([TEXT], submit=True, output=tmp_path / "out", copy_to=tmp_path / "copies")
    training = trainer(
        [Release(), callback], max_steps=3, save_strategy="steps", save_steps=1, save_total_limit=1
    )
    training.train()
    callback.wait(600)

    assert {step: error.reason for step, error in callback.failures.items()} == dict.fromkeys(
        [1, 2, 3], "ClusterUnavailable"
    )
    assert [each.name for each in (tmp_path / "run").iterdir()] == ["checkpoint-3"]
    copied = {each.name for each in (tmp_path / "copies/checkpoint-2").iterdir()}
    assert {"model.safetensors", "tokenizer.json", "optimizer.pt"} - copied == {"optimizer.pt"}
