import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalrun_api.spec import EvalRun
from tests.support.reconciling import Story, planned

GPU = {"limits": {"nvidia.com/gpu": 1}}
NAMES = st.from_regex(r"[a-z0-9]{1,80}([-.][a-z0-9]{1,40}){0,4}", fullmatch=True)


def container(story):
    return story.pod_spec["containers"][0]


def each_stage(**fields):
    story = Story(**fields)
    for stage in ("prepare", "infer", "judge", "score"):
        yield stage, story
        story.succeed(planned(judge_engine="torch"))


@pytest.mark.parametrize(
    ("engine", "resources", "image"),
    [("openai", GPU, "slim"), ("torch", {}, "cpu"), ("torch", GPU, "vllm"), ("vllm", {}, "vllm")],
)
def test_the_engine_picks_the_image(engine, resources, image):
    assert container(Story(resources=resources).succeed(planned(engine=engine)))["image"] == image


def test_only_infer_is_sharded_and_holds_the_runs_gpus():
    seen = {
        stage: (
            story.job["spec"]["completions"],
            container(story)["resources"]["limits"],
            container(story)["image"],
        )
        for stage, story in each_stage(shards=3, resources=GPU)
    }
    assert seen == {
        "prepare": (1, {}, "slim"),
        "infer": (3, GPU["limits"], "vllm"),
        "judge": (1, {}, "cpu"),
        "score": (1, {}, "slim"),
    }


def test_a_stage_gets_only_the_secrets_that_it_needs():
    def model(secret):
        endpoint = {"url": "https://m.example/v1", "apiKeySecretRef": {"name": secret, "key": "api"}}
        return {"name": "m", "endpoint": endpoint, "tokenSecretRef": {"name": secret, "key": "hub"}}

    models = {"OPENAI_API_KEY": "model/api", "HF_TOKEN": "model/hub"}
    judges = {"EVALRUN_JUDGE_API_KEY": "judge/api", "EVALRUN_JUDGE_HF_TOKEN": "judge/hub"}
    expected = {"prepare": models | judges, "infer": models, "judge": judges, "score": {}}
    fields = {"model": model("model"), "judge": model("judge"), "storage": {"secretRef": {"name": "s3"}}}
    for stage, story in each_stage(**fields):
        references = {
            e["name"]: e["valueFrom"]["secretKeyRef"] for e in container(story)["env"] if "valueFrom" in e
        }
        assert {name: "{name}/{key}".format(**ref) for name, ref in references.items()} == expected[stage]
        assert container(story)["envFrom"] == [{"secretRef": {"name": "s3"}}]
        servers = [e["value"] for e in container(story)["env"] if e["name"] == "OPENAI_BASE_URL"]
        assert servers == ["https://m.example/v1"] * ("OPENAI_API_KEY" in references)


def test_pods_get_no_kubernetes_token_and_no_service_variables():
    for _, story in each_stage():
        assert story.pod_spec["automountServiceAccountToken"] is False
        assert story.pod_spec["enableServiceLinks"] is False


def test_placement_reaches_its_own_stage_alone():
    placement = {
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "runtimeClassName": "nvidia",
    }
    for stage, story in each_stage(stages={"infer": placement}):
        found = {name: story.pod_spec[name] for name in placement if name in story.pod_spec}
        assert found == (placement if stage == "infer" else {})


def test_a_users_pod_settings_replace_the_defaults_but_not_the_operators_labels():
    pod = {
        "env": [{"name": "HOME", "value": "/cache"}],
        "volumes": [{"name": "big", "emptyDir": {}}],
        "volumeMounts": [{"name": "big", "mountPath": "/tmp"}],
        "serviceAccountName": "evals",
        "imagePullSecrets": [{"name": "mine"}],
        "labels": {"team": "a", "evalrun.dev/run-uid": "other"},
        "annotations": {"note": "b"},
    }
    story = Story(pod=pod)
    metadata = story.job["spec"]["template"]["metadata"]
    assert [e["value"] for e in container(story)["env"] if e["name"] == "HOME"] == ["/cache"]
    assert [m["name"] for m in container(story)["volumeMounts"] if m["mountPath"] == "/tmp"] == ["big"]
    assert pod["volumes"][0] in story.pod_spec["volumes"]
    assert (story.pod_spec["serviceAccountName"], story.pod_spec["imagePullSecrets"]) == (
        "evals",
        [{"name": "mine"}],
    )
    assert (metadata["labels"]["team"], metadata["labels"]["evalrun.dev/run-uid"]) == ("a", "uid-1")
    assert metadata["annotations"]["note"] == "b"


def test_shared_memory_is_not_the_pods_small_default():
    story = Story().succeed(planned())
    (name,) = (m["name"] for m in container(story)["volumeMounts"] if m["mountPath"] == "/dev/shm")
    assert {"name": name, "emptyDir": {"medium": "Memory"}} in story.pod_spec["volumes"]


def test_the_spec_reaches_the_pod_unchanged_and_never_through_its_command():
    story = Story(rerun="$(HOME) $$ 问")
    (text,) = story.decision.create.config_map["data"].values()
    assert EvalRun.model_validate_json(text).metadata.namespace == "team"
    assert json.loads(text)["spec"] == story.body["spec"]
    assert "$" not in json.dumps(story.job)


def test_a_job_carries_none_of_its_runs_labels():
    assert "app" not in Story().job["metadata"]["labels"]


@given(NAMES)
def test_any_run_name_gives_valid_names_and_a_label_of_its_own(name):
    first, second = (Story(name + end).job["metadata"] for end in "ab")
    assert re.fullmatch(r"[a-z0-9][-a-z0-9]{0,62}", f"{first['name']}-255")
    assert re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", first["labels"]["evalrun.dev/run"])
    assert first["labels"]["evalrun.dev/run"] != second["labels"]["evalrun.dev/run"]
