"""The real vllm engine, running in vLLM's own environment and driven from the tests' one."""

import os
import subprocess
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe

from tests.support import needs, vllm


class RemoteVllm:
    def __init__(self, config=None, environment=vllm.ENGINE_ENVIRONMENT, arguments=()):
        self._line, far = Pipe()
        command = [vllm.program(), "-m", "tests.support.vllm_host", str(far.fileno()), *arguments]
        with far:
            self._process = subprocess.Popen(
                command, cwd=needs.ROOT, env=os.environ | environment, pass_fds=[far.fileno()]
            )
        try:
            if config:
                self._call(config)
        except BaseException:
            self._end()
            raise

    @property
    def computed_tokens(self):
        return self._call("__getattribute__", "computed_tokens")

    @property
    def version(self):
        return self._call("__getattribute__", "version")

    def batch_sizes(self):
        """Most tokens and most sequences in a step."""
        return self._call("batch_sizes")

    def choices(self):
        """Those in which vLLM's CPU build and its CUDA build differ."""
        return self._call("choices")

    def dtype(self):
        return self._call("dtype")

    @contextmanager
    def offering_dtypes(self, names):
        """What vLLM takes its device to support."""
        before = self._call("offer_dtypes", names)
        try:
            yield
        finally:
            self._call("offer_dtypes", before)

    def set_variables(self, **variables):
        self._call("set_variables", variables)

    def swap(self, config, has_other_weights):
        return self._call("swap", config, has_other_weights)

    def room(self):
        return self._call("room")

    def submit(self, requests):
        self._call("submit", requests)

    def step(self):
        return self._call("step")

    def close(self):
        try:
            self._call("close")
        finally:
            self._end()

    def _call(self, *message):
        self._line.send(message)
        if isinstance(result := self._line.recv(), Exception):
            raise result
        return result

    def _end(self):
        self._line.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(60)
        self._process.kill()


class SharedVllm(RemoteVllm):
    """One process for one model after another, which saves importing vLLM for each."""

    def __init__(self, environment=vllm.ENGINE_ENVIRONMENT):
        super().__init__(environment=environment, arguments=[needs.tool("torchvision", "tools")])

    def start(self, config):
        self._call(config)
        return self

    def close(self):
        self._call("close")

    def end(self):
        self._end()
