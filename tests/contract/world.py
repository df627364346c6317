"""One kind of task in a folder of its own, run as a user of Python runs it."""

import contextlib
import copy
import itertools
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import evalrun
from evalrun.results import formatting
from evalrun_api.summary import Summary
from tests.contract import models
from tests.support import models as real_models
from tests.support.endpoint import ScriptedEndpoint


@dataclass
class Result:
    summary: Summary
    samples: dict[str, list[dict]]

    @property
    def figures(self):
        """All that a reader sees of the model."""
        evaluators = {
            label: each.model_dump(exclude={"samples"}) for label, each in self.summary.evaluators.items()
        }
        # A log-likelihood's last digits depend on what it was batched with.
        samples = [
            [{k: v for k, v in line.items() if k != "eval_details"} for line in lines]
            for lines in self.samples.values()
        ]
        return evaluators, self.summary.suites, samples

    def scores(self):
        """By evaluator and row; None for an invalid row."""
        return self._column("score")

    def replies(self):
        calls = self._column("tool_calls")
        return {
            row: (text, calls[row]) for row, text in self._column("generated").items() if text is not None
        }

    def lines_with_scores(self):
        lines = [line for each in self.samples.values() for line in each]
        return list(zip(lines, self.scores().values(), strict=True))

    def _column(self, part):
        found = {}
        for label, lines in self.samples.items():
            names = self.summary.provenance.evaluators[label].columns
            found |= {(label, line[names["id"]]): line.get(names.get(part)) for line in lines}
        return found


class World:
    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        for name, text in kind.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        self.server = ScriptedEndpoint(models.erratic(kind))
        self.function = self._erratic_function
        self._numbers, self._seed = itertools.count(), None

    def served(self, name):
        return {"name": name, "endpoint": {"url": self.server.url, "maxRetries": 0}, "revision": "1"}

    def spec(self):
        model = {"endpoint": self.served("scripted"), "folder": {"name": "./model"}}.get(self.kind.model, {})
        judge = {"judge": self.served("judge")} if self.kind.is_judged else {}
        return json.loads(json.dumps({"model": model, "evaluators": [self.kind.evaluator], **judge}))

    def run(self, spec, is_fresh=False):
        """In the world's one store, or in an empty one. Every warning must be in the summary."""
        spec, number = copy.deepcopy(spec), next(self._numbers)
        output = spec.pop("output", {}) | {
            "uri": str(self.folder / (f"fresh-{number}" if is_fresh else "store"))
        }
        model, options = self._model(spec.pop("model"))
        with contextlib.chdir(self.folder), _logged_warnings() as logged:
            summary = evalrun.evaluate(model, output=output, name="contract", **options, **spec)
        shown = "\n".join(formatting.warnings(summary))
        assert [text for text in logged if text not in shown] == []
        lines = {
            label: Path(each.samples).read_bytes().splitlines() for label, each in summary.evaluators.items()
        }
        return Result(summary, {label: list(map(json.loads, each)) for label, each in lines.items()})

    def gate(self, result, **fields):
        label, first = next(iter(result.summary.evaluators.items()))
        label, metric = self.kind.gated or (label, next(iter(first.metrics)))
        return {"evaluator": label, "metric": metric, **fields}

    @contextlib.contextmanager
    def edited(self, edit):
        """The file keeps its time, as under `cp -p` or rsync."""
        path, text = self.folder / edit.file, self.kind.files[edit.file]
        assert edit.old in text
        times = path.stat().st_atime_ns, path.stat().st_mtime_ns
        try:
            path.write_text(text.replace(edit.old, edit.new))
            os.utime(path, ns=times)
            yield
        finally:
            path.write_text(text)
            os.utime(path, ns=times)

    def _model(self, fields):
        if self.kind.model == "function":
            return self.function(), {"version": "1"}
        if self.kind.model in ("memory", "folder"):
            weights = self._weights()
            if self.kind.model == "memory":
                return weights, {"tokenizer": str(self.folder / "model"), "model_settings": fields}
        return fields or None, {}

    def _erratic_function(self):
        says, state = self.kind.says, (self.folder / "state.txt").read_text()

        def answer(messages):
            row = models.row_of(messages[-1]["content"])
            return says(row, models.luck(state, messages)[0] % 2 == 0, messages).text

        return answer

    def _weights(self):
        """A tiny model, whose weights follow seed.txt."""
        import torch
        from transformers import AutoModelForCausalLM

        seed, folder = int((self.folder / "seed.txt").read_text()), self.folder / "model"
        if seed != self._seed:
            generator = torch.Generator().manual_seed(seed)
            real_models.tiny(
                folder, edit=lambda model: model.lm_head.weight.normal_(0, 0.2, generator=generator)
            )
            self._seed, self._loaded = seed, AutoModelForCausalLM.from_pretrained(folder)
        return self._loaded


@contextlib.contextmanager
def _logged_warnings():
    texts, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: texts.append(record.getMessage())
    logging.getLogger("evalrun").addHandler(handler)
    try:
        yield texts
    finally:
        logging.getLogger("evalrun").removeHandler(handler)
