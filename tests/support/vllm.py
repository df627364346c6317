"""The real vLLM on a CPU, from the environment that scripts/install-vllm-cpu.sh builds."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress

from tests.support import needs

USERS_ENVIRONMENT = {
    **needs.QUIET_ENVIRONMENT,
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    # Even in eager mode vLLM compiles parts of its sampler, which takes a minute and a C++ compiler.
    "TORCHDYNAMO_DISABLE": "1",
}
"""vLLM's processes and threads stay as they are for a user."""
ENVIRONMENT = {**USERS_ENVIRONMENT, "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
"""On one thread, since other tests run beside it."""
ENGINE_ENVIRONMENT = {**ENVIRONMENT, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
"""For a process that runs the vllm engine, such as `program("evalrun")`."""
ENGINE_ARGS = {"enforce_eager": True, "block_size": 32}
"""A manifest's engineArgs on a CPU."""
START_SECONDS = 600


def program(name="python"):
    return needs.tool(f"vllm/bin/{name}", "tools")


@contextmanager
def serve(model, *arguments, window=2048):
    """Serve `model` (hub id or folder) in float32 on loopback, and yield the base URL, ending in /v1."""
    port = _free_port()
    # `vllm serve` looks up a distribution named vllm, which this build is not.
    command = [program(), "-m", "vllm.entrypoints.openai.api_server", "--model", model]
    command += f"--host 127.0.0.1 --port {port} --dtype float32 --max-model-len {window}".split()
    command += ["--enforce-eager", "--block-size", "32", *arguments]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdout=log, stderr=log)
        try:
            _await_health(server, port, log)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(60)
            server.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _await_health(server, port, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
            return
        time.sleep(0.5)
    log.seek(0)
    sys.stderr.write(log.read())
    raise RuntimeError("vLLM's server did not start; its log is above")
