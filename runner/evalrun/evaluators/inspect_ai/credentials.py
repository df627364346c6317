"""Which variables and files may hold credentials. Tools run a model's arguments, so they get none."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

_NAME = re.compile(
    r"^(AWS|AZURE|GOOGLE|CLOUDSDK)_(?!.*CA_BUNDLE)|KEY$|PASSWORD|SECRET|CREDENTIAL|WEBHOOK"
    r"|(^|_)(KEY|TOKEN|AUTH|PASSWD|CONNECTION_STRING)(_|$)",
    re.IGNORECASE,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]+@")
_IN_HOME = (".aws", ".azure", ".config/gcloud", ".docker", ".git-credentials", ".kube", ".netrc", ".ssh")
_MOUNTED = ("/var/run/secrets", "/run/secrets")
_NAMING_A_PLACE = ("AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG", "KUBECONFIG", "NETRC")


def variables(environment: Mapping[str, str], passed: Collection[str] = ()) -> list[str]:
    return [
        name
        for name, value in environment.items()
        if name not in passed
        and (_NAME.search(name) or (_URL_WITH_PASSWORD.search(value) and not name.upper().endswith("_PROXY")))
    ]


def without(environment: Mapping[str, str]) -> dict[str, str]:
    secret = variables(environment)
    return {name: value for name, value in environment.items() if name not in secret}


def places(environment: Mapping[str, str], passed: Collection[str] = ()) -> list[str]:
    """Files and folders, which need not exist."""
    home = Path(environment.get("HOME", "/root"))
    hub = Path(
        environment.get("HF_HOME", Path(environment.get("XDG_CACHE_HOME", home / ".cache"), "huggingface"))
    )
    known = [*(home / each for each in _IN_HOME), hub / "token", hub / "stored_tokens", *_MOUNTED]
    named = [
        environment[name] for name in variables(environment, passed) if os.path.isfile(environment[name])
    ]
    return [
        *map(str, known),
        *named,
        *(environment[name] for name in _NAMING_A_PLACE if environment.get(name)),
    ]
