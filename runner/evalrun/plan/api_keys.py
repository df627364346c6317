"""Which API key an endpoint gets. A key goes only to the server that it was given for."""

import os
import re
from collections.abc import Iterable, Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from evalrun.core.errors import InvalidInput
from evalrun_api import reports
from evalrun_api.base import SecretKeyRef
from evalrun_api.model import Endpoint, Model

_OPENAI = "https://api.openai.com/v1"
_ISSUED_BY_OPENAI = ("sk-proj-", "sk-svcacct-", "sk-admin-")


def secret(variable: str) -> str | None:
    # A Secret made from a file usually ends in a newline.
    return os.environ.get(variable, "").strip() or None


def variable_of(ref: SecretKeyRef) -> str:
    """The variable that stands for a Secret's key where there is no cluster."""
    return "EVALRUN_SECRET_" + re.sub(r"\W", "_", f"{ref.name}__{ref.key}").upper()


def of_model(model: Model, judge: Model | None = None) -> str | None:
    if not (endpoint := model.endpoint):
        return None
    _check_names([model, judge])
    others = [judge.endpoint] if judge and judge.endpoint and not secret(reports.JUDGE_API_KEY) else []
    return _of_secret(endpoint) or _general(endpoint, [endpoint, *others])


def of_judge(judge: Model, model: Model | None) -> str | None:
    if not (endpoint := judge.endpoint):
        return None
    _check_names([model, judge])
    others = [model.endpoint] if model and model.endpoint else []
    return _of_secret(endpoint) or secret(reports.JUDGE_API_KEY) or _general(endpoint, [*others, endpoint])


def check_apart(runs: Sequence[tuple[Model | None, Model | None]]) -> None:
    """For a fleet, with each run's model and judge: a run alone cannot see that the others want its key."""
    key, takers = secret(reports.MODEL_API_KEY), []
    _check_names((model for run in runs for model in run), has_stand_in=bool(key))
    for model, judge in runs if key else ():
        takers += [model.endpoint] if model and model.endpoint and of_model(model, judge) == key else []
        takers += [judge.endpoint] if judge and judge.endpoint and of_judge(judge, model) == key else []
    takers = [each for each in takers if not _of_secret(each)]
    refs = {variable_of(each.api_key_secret_ref) for each in takers if each.api_key_secret_ref}
    if len(refs) > 1 and len({_origin(each.url) for each in takers}) > 1:
        raise InvalidInput(
            f"{reports.MODEL_API_KEY} cannot stand for several Secrets. Set {', '.join(sorted(refs))}.",
            "InvalidSpec",
        )


def _check_names(models: Iterable[Model | None], has_stand_in: bool = False) -> None:
    """A variable's name has no dots or hyphens. A cluster sets no such variable, so there any names do."""
    owners: dict[str, str] = {}
    for model in models:
        if model and model.endpoint and (ref := model.endpoint.api_key_secret_ref):
            variable, name = variable_of(ref), f"{ref.name}/{ref.key}"
            if owners.setdefault(variable, name) != name and (has_stand_in or secret(variable)):
                raise InvalidInput(
                    f"{variable} would stand for both {owners[variable]} and {name}. "
                    "Rename one in its apiKeySecretRef.",
                    "InvalidSpec",
                )


def _of_secret(endpoint: Endpoint) -> str | None:
    return secret(variable_of(endpoint.api_key_secret_ref)) if endpoint.api_key_secret_ref else None


def _general(endpoint: Endpoint, every: list[Endpoint]) -> str | None:
    """OPENAI_API_KEY is for OPENAI_BASE_URL, else for OpenAI. Failing both it stands for the first Secret."""
    key, base = secret(reports.MODEL_API_KEY), secret(reports.MODEL_API_URL)
    home, without_own = _origin(base or _OPENAI), [each for each in every if not _of_secret(each)]
    if not key or base or key.startswith(_ISSUED_BY_OPENAI) or home in [_origin(e.url) for e in without_own]:
        return key if _origin(endpoint.url) == home else None
    first = next((each for each in without_own if each.api_key_secret_ref), None)
    is_its = first and (
        endpoint.api_key_secret_ref == first.api_key_secret_ref or _origin(endpoint.url) == _origin(first.url)
    )
    return key if is_its and _is_private(endpoint.url) else None


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url.lower())
    return parts.scheme, parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")


def _is_private(url: str) -> bool:
    """Whether nobody can read a key on its way."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"
