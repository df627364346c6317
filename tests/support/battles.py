"""Simulated battles with known ratings, and a scripted judge for arenas."""

import json
import re

import numpy as np

from evalrun.statistics import elo
from tests.support.endpoint import chat


def simulate(generator, models, battles, prompts=0, prompt_effect=0.0, ties=0.0):
    """Battles, and the true ratings. Each model is better on some prompts, by `prompt_effect` in log-odds."""
    strengths = np.linspace(-0.8, 0.8, models)
    first = generator.integers(models, size=battles)
    second = (first + generator.integers(1, models, size=battles)) % models
    prompt = generator.integers(prompts, size=battles) if prompts else np.full(battles, -1)
    luck = generator.normal(0, prompt_effect, (max(prompts, 1), models))
    gap = strengths[first] - strengths[second]
    # Averaged over prompts, a logistic of a normal is a logistic of the gap shrunk by this, within 1%.
    stretch = np.sqrt(1 + np.pi / 8 * 2 * prompt_effect**2)
    chance = 1 / (1 + np.exp(-(gap * stretch + luck[prompt, first] - luck[prompt, second])))
    tied, draw = ties * 2 * np.minimum(chance, 1 - chance), generator.random(battles)
    share = (draw < chance - tied / 2) / 2 + (draw < chance + tied / 2) / 2
    return elo.Battles(first, second, share, prompt), 1000 + 400 * strengths / np.log(10)


def coverage(trials, models, ignore_prompts=False, **world):
    """The share of 95% intervals that hold the true rating."""
    generator, hits = np.random.default_rng(0), []
    for _ in range(trials):
        battles, truth = simulate(generator, models, **world)
        if ignore_prompts:
            battles.prompt[:] = -1
        found = elo.rate(battles, models).estimates
        hits += [found[model].low <= truth[model] <= found[model].high for model in range(models)]
    return np.mean(hits)


def shown(request):
    """The replies that a judge is shown, as A and as B. The engine's check that a server is up has none."""
    found = re.findall(r"<Reply ([AB] \w+)>\n(.*)\n</Reply \1>", request.text, re.DOTALL)
    return [text for _, text in found] or ["", ""]


def verdict(winner):
    return chat(json.dumps({"reasoning": "Because.", "judgement_result": winner}))


def prefers_longer(request):
    first, second = map(len, shown(request))
    return verdict("A" if first > second else "B" if second > first else "TIE")
