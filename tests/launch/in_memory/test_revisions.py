"""Without `tokenizer`, a model from the hub gets that of the revision which it was loaded at."""

import shutil
from types import SimpleNamespace

import pytest

from evalrun.core.errors import InvalidInput
from tests.support import models, needs


@pytest.mark.model
def test_the_cached_revision_decides_and_several_that_differ_are_refused(tmp_path, monkeypatch):
    from evalrun.launch.in_memory import weights

    source = models.download(needs.CHAT_MODEL)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def after_caching(revision, template):
        folder = tmp_path / "models--team--trained/snapshots" / (revision * 40)
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        (folder / "chat_template.jinja").write_text(template)
        return weights._named(None, SimpleNamespace(name_or_path="team/trained")).chat_template

    assert after_caching("a", "old") == after_caching("b", "old") == "old"
    with pytest.raises(InvalidInput, match="different tokenizers"):
        after_caching("c", "new")
