import pytest

from evalrun_api.workload import Resources
from evalrun_operator.config import RunLimits
from tests.support.reconciling import RUNNER, Story, planned

GIB = 2**30
GPU = {"nvidia.com/gpu": 1}
SIZE = {"downloadBytes": 140 * GIB, "weightBytes": 30 * GIB, "kvCacheBytes": 2 * GIB}


def runner(sized=None, **resources):
    defaults = Resources(**{"requests": {"cpu": "250m", "memory": "512Mi"}} | resources)
    return RUNNER.model_copy(update={"resources": defaults, "limits": RunLimits(sizedRequests=sized)})


def container(story):
    return story.pod_spec["containers"][0]


def infer(size=SIZE, settings=None, **fields):
    return container(Story(runner=settings or runner(), **fields).succeed(planned(size=size)))["resources"]


def gib(count):
    return f"{count * 1024}Mi"


@pytest.mark.parametrize(
    ("stated", "requests"),
    [
        ({"limits": GPU}, {"cpu": "250m", "memory": "512Mi"}),
        ({"limits": GPU, "requests": {"cpu": 4}}, {"cpu": 4, "memory": "512Mi"}),
        ({"limits": {"memory": "24Mi"}}, {"cpu": "250m"}),
    ],
)
def test_default_requests_fill_in_what_the_run_leaves_out_and_default_limits_do_not(stated, requests):
    found = infer(None, runner(limits={"memory": "1Gi"}), resources=stated)
    assert found == {"requests": requests, "limits": stated["limits"]}


@pytest.mark.parametrize(("gpus", "cpu", "memory"), [(0, "250m", 33), (1, "3", 5), (8, "10", 33)])
def test_requests_follow_the_model_and_its_gpus(gpus, cpu, memory):
    assert infer(resources={"limits": {"nvidia.com/gpu": gpus}}) == {
        "requests": {"cpu": cpu, "memory": gib(memory), "ephemeral-storage": gib(141)},
        "limits": {"nvidia.com/gpu": gpus},
    }


@pytest.mark.parametrize(
    ("settings", "stated", "cpu"),
    [
        (runner({"cpu": "1500m"}), {}, "1500m"),
        (runner({"cpu": 0}), {}, "250m"),
        (runner(requests={"cpu": 16}), {}, 16),
        (runner(), {"requests": {"cpu": 1}}, 1),
        (runner(), {"limits": GPU | {"cpu": 2}}, None),
    ],
)
def test_the_cores_for_gpus_yield_to_the_administrator_and_the_run(settings, stated, cpu):
    assert infer(settings=settings, resources={"limits": GPU} | stated)["requests"].get("cpu") == cpu


def test_the_judge_is_sized_by_its_own_model_and_score_by_none():
    story = Story(runner=runner(), judge={"name": "org/judge"})
    story.succeed(planned(judge_engine="torch", size=SIZE, judge_size={"weightBytes": 2 * GIB})).succeed()
    assert container(story)["resources"]["requests"] == {"cpu": "250m", "memory": gib(3)}
    assert container(story.succeed())["resources"]["requests"] == {"cpu": "250m", "memory": "512Mi"}


def test_what_the_run_states_is_left_as_it_is():
    stated = {"requests": {"cpu": 1, "memory": "1Gi"}, "limits": {"ephemeral-storage": "10Gi"}}
    assert infer(resources=stated) == stated


@pytest.mark.parametrize(
    ("settings", "requests"),
    [
        (runner({"memory": "8Gi", "ephemeral-storage": "100G"}), (gib(8), "95367Mi")),
        (runner({"memory": 0, "ephemeral-storage": 0}), ("512Mi", None)),
        (runner(limits={"memory": "2Gi", "ephemeral-storage": "200Gi"}), (gib(2), None)),
        (runner(requests={"memory": "64Gi"}), ("64Gi", gib(141))),
    ],
)
def test_the_administrators_settings_bound_it(settings, requests):
    found = infer(settings=settings)["requests"]
    assert (found["memory"], found.get("ephemeral-storage")) == requests


@pytest.mark.parametrize(
    ("volume", "path", "variables", "model", "is_on_the_node"),
    [
        ("persistentVolumeClaim", "/models", {"HF_HOME": "/models/hf"}, "org/m", False),
        ("persistentVolumeClaim", "/models", {"HF_HUB_CACHE": "/models"}, "org/m", False),
        ("persistentVolumeClaim", "/models", {"HF_HUB_CACHE": "/models"}, "s3://b/m", True),
        ("persistentVolumeClaim", "/models", {}, "org/m", True),
        ("persistentVolumeClaim", "/home/evalrun/", {}, "org/m", False),
        ("persistentVolumeClaim", "/home/evalrun/.cache", {}, "org/m", False),
        ("persistentVolumeClaim", "/models", {"HF_HOME": "/tmp/hf"}, "org/m", True),
        ("emptyDir", "/models", {"HF_HOME": "/models"}, "org/m", True),
    ],
)
def test_weights_on_a_volume_need_no_ephemeral_storage(volume, path, variables, model, is_on_the_node):
    pod = {
        "volumes": [{"name": "v", volume: {}}],
        "volumeMounts": [{"name": "v", "mountPath": path}],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
    assert ("ephemeral-storage" in infer(pod=pod, model={"name": model})["requests"]) == is_on_the_node


def test_a_queue_is_asked_for_storage_only_where_the_administrator_expects_it():
    assert "ephemeral-storage" not in infer(queue={"name": "q"})["requests"]
    found = infer(settings=runner({"ephemeral-storage": "1Ti"}), queue={"name": "q"})
    assert found["requests"]["ephemeral-storage"] == gib(141)


def test_a_pod_that_no_node_has_room_for_says_so_and_follows_a_lower_ceiling():
    story = Story(runner=runner()).succeed(planned(size=SIZE))
    condition = {"type": "PodScheduled", "status": "False", "message": "3 Insufficient ephemeral-storage."}
    story.reconcile(story.pod("Pending", conditions=[condition]))
    assert f"It requests {gib(141)} of ephemeral-storage" in story.ready.message
    story.runner = runner({"ephemeral-storage": "1Gi"})
    assert container(story.reconcile())["resources"]["requests"]["ephemeral-storage"] == gib(1)


@pytest.mark.parametrize(
    ("limits", "gpus"),
    [
        ({"nvidia.com/mig-3g.40gb": 2}, 1),
        ({"nvidia.com/gpu.shared": "4"}, 1),
        ({"volcano.sh/vgpu-number": 1}, 1),
        ({"nvidia.com/gpu": 2, "nvidia.com/gpumem": 3000}, 2),
        ({"amd.com/gpu": 2}, 2),
        ({"nvidia.com/mig-1g.5gb": 0}, 0),
        ({"nvidia.com/mlnxnics": 1, "memory": "1Gi"}, 0),
    ],
)
def test_any_kind_of_gpu_counts_and_picks_the_gpu_image(limits, gpus):
    assert Resources(limits=limits).gpus == gpus
    image = container(Story(resources={"limits": limits}).succeed(planned()))["image"]
    assert image == ("vllm" if gpus else "cpu")


ON_GPUS = {
    "resources": {"limits": GPU},
    "shards": 2,
    "queue": {"name": "q"},
    "judge": {"name": "j"},
    "stages": {"judge": {"resources": {"limits": GPU}}, "infer": {"nodeSelector": {"a": "b"}}},
    "pod": {"annotations": {"a": "b"}},
}


@pytest.mark.parametrize(
    ("fields", "hashes"),
    [
        ({}, "6b5b5b2e23 33e68491d7 a233e82a65 eeb10cf446"),
        (ON_GPUS, "46363260ea 0e37f7b0f4 e3d4df508b 8e1b0bedd7"),
        ({"evaluators": [{"benchmark": "gsm8k"}]}, "2943fbe98b 744e37f21f e7af2f1c75 5ce27dd856"),
    ],
)
def test_the_jobs_of_release_0_1_0_keep_their_names_and_so_outlive_an_upgrade(fields, hashes):
    """The names are those that the release's own operator gave."""
    story = Story(**fields)
    for stage, expected in zip(("prepare", "infer", "judge", "score"), hashes.split(), strict=True):
        assert story.status.job == f"run-{stage}-{expected}"
        story.succeed(planned(engine="vllm", judge_engine="torch"))
