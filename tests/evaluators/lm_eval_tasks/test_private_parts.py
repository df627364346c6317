"""lm-eval is pinned, but its libraries are not. These fail when a private part that we use moves."""

import datasets
import numpy as np
import pytest
from lm_eval.api import metrics

from evalrun.evaluators.lm_eval import figures
from evalrun.evaluators.lm_eval.patches import Patches
from evalrun.evaluators.lm_eval.sources import Sources
from evalrun.storage import Storage

SENTENCES = [
    ("The cat sat on the mat all day.", "The cat sat on a mat all day."),
    ("It rains in the north of the country.", "It is raining in the north of the country."),
    ("We will meet at noon on Friday.", "We meet on Friday at noon."),
]


@pytest.mark.parametrize("aggregation", [metrics.bleu, metrics.chrf, metrics.chrfpp, metrics.ter])
def test_sacrebleus_counts_by_sentence_give_the_score_of_a_draw(aggregation):
    drawn = [0, 2, 2, 1]
    found = figures._of_positions(aggregation, SENTENCES)(np.array(drawn))
    assert found == pytest.approx(aggregation([SENTENCES[at] for at in drawn]))


def test_datasets_obeys_the_settings_that_are_changed_while_it_runs(tmp_path):
    assert hasattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS")
    (file := tmp_path / "rows.jsonl").write_text('{"a": 1}\n')
    with Patches() as patches:
        Sources(Storage(), tmp_path / "scratch").configure_library(patches)
        rows = datasets.load_dataset("json", data_files=str(file), split="train")
    assert rows.cache_files[0]["filename"].startswith(str(tmp_path / "scratch"))
