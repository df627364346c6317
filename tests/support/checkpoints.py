"""Tiny checkpoints of one training, of which one can be damaged."""

from tests.support import models

TEXTS = [{"text": f"On day {day} the baker sold {3 * day} loaves of bread."} for day in range(1, 21)]
GATE = {
    "evaluator": "text",
    "metric": "bits_per_byte",
    "maxDrop": 0.01,
    "baseline": {"previousCheckpoint": True},
}


def evaluator(uri):
    return {
        "label": "text",
        "evalType": "key1_text_score",
        "metrics": ["bits_per_byte"],
        "dataset": {"uri": uri},
    }


def save(folder, is_damaged=False):
    """A damaged one is sure of its random guesses, and so far worse."""
    models.tiny(folder, edit=lambda model: model.lm_head.weight.mul_(10 if is_damaged else 1))
    return folder
