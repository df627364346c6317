import json
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalrun import cpus
from evalrun.planning import sharding
from evalrun.requests import GenerationRequest, LikelihoodRequest
from evalrun.rows.selection import apportion
from evalrun.store.encoding import key_of


def split(requests, shards, stored=()):
    keyed, found = {key_of(request): request for request in requests}, defaultdict(list)
    for placed in sharding.place(keyed, keyed.keys() - set(map(key_of, stored)), shares_prefixes=True):
        if placed.is_missing:
            found[sharding.shard_at(placed.position, shards)].append(placed.request)
    return found


@given(
    st.sets(st.tuples(st.text("ab", max_size=4), st.text("xy", min_size=1, max_size=2))), st.integers(1, 9)
)
def test_each_request_is_in_one_shard_with_its_questions_other_choices(pairs, shards):
    found = split([LikelihoodRequest(*pair) for pair in pairs], shards)
    assert sorted((r.context, r.continuation) for each in found.values() for r in each) == sorted(pairs)
    assert sum(len({r.context for r in each}) for each in found.values()) == len(
        {context for context, _ in pairs}
    )
    assert set(found) <= set(range(shards))


@pytest.mark.parametrize("shards", [2, 8])
def test_shards_are_within_10_percent_in_real_tokens_though_half_is_stored(data, shards):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    from tests.support import needs

    tokenizer = Tokenizer.from_file(hf_hub_download(needs.BASE_MODEL, "tokenizer.json"))
    arc, gsm8k = (
        [json.loads(line) for line in (data / name).open()]
        for name in ("arc/arc_easy.jsonl", "gsm8k/test.jsonl")
    )
    choices = [
        LikelihoodRequest(row["query"] + "\nAnswer:", " " + each) for row in arc for each in row["choices"]
    ]
    generations = [GenerationRequest(row["question"], 64) for row in gsm8k[:400]]

    def tokens(requests):
        texts = [
            r.prompt if isinstance(r, GenerationRequest) else r.context + r.continuation for r in requests
        ]
        trie = {
            tuple(each.ids[:end])
            for each in tokenizer.encode_batch(texts)
            for end in range(1, len(each.ids) + 1)
        }
        return len(trie) + sum(getattr(request, "max_tokens", 0) for request in requests)

    stored = [request for request in choices if request.context < "Question: Wh"]
    costs = [tokens(each) for each in split(choices + generations, shards, stored).values()]
    assert len(costs) == shards
    assert max(costs) <= 1.1 * min(costs)


@given(st.dictionaries(st.text(max_size=2), st.integers(1, 500), min_size=1), st.floats(0, 1))
def test_a_samples_quotas_add_up_and_are_within_one_of_proportion(sizes, share):
    total = sum(sizes.values())
    quotas = apportion(count := int(share * total), sizes)
    assert sum(quotas.values()) == count
    assert all(abs(quotas[group] - count * size / total) < 1 for group, size in sizes.items())


@pytest.mark.parametrize(("quota", "cores"), [("250000 100000", 3), ("50000 100000", 1), ("max 100000", 64)])
def test_a_pod_uses_its_cgroups_cores_not_its_nodes(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(64)), raising=False)
    (tmp_path / "cpu.max").write_text(quota + "\n")
    assert cpus.available(tmp_path) == cores
