"""The operator's settings. The chart passes them as JSON in one environment variable."""

from evalrun_api.base import Passthrough, Section
from evalrun_api.workload import NameRef, Resources

CONFIG_VARIABLE = "EVALRUN_OPERATOR_CONFIG"


class Images(Section):
    slim: str
    cpu: str
    vllm: str


class Runner(Section):
    """What every runner pod gets, unless its run says otherwise."""

    images: Images
    image_pull_policy: str
    image_pull_secrets: list[NameRef]
    resources: Resources
    pod_security_context: Passthrough


class Config(Section):
    runner: Runner
    port: int
