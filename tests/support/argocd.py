"""Runs the Argo CD health check that we ship, in Lua 5.1 and without its libraries, as Argo CD does."""

import functools

from lupa.lua51 import LuaRuntime
from ruamel.yaml import YAML

from tests.support.needs import ROOT

_RUN = """
function(script, obj)
  return setfenv(assert(loadstring(script)), {obj = obj, ipairs = ipairs, pairs = pairs})()
end
"""


@functools.cache
def _scripts():
    return YAML(typ="safe").load(ROOT / "deploy/argocd/argocd-cm.yaml")["data"]


def health(body):
    """The status and the message that Argo CD shows."""
    lua = LuaRuntime()
    script = _scripts()[f"resource.customizations.health.evalrun.dev_{body['kind']}"]
    result = lua.eval(_RUN)(script, lua.table_from(body, recursive=True))
    return result["status"], result["message"]
