"""The far end of RemoteVllm: starts each engine that it is sent, and calls the latest one's methods."""

import multiprocessing
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from evalrun import engines
from evalrun.engines.base import EngineConfig
from evalrun.engines.vllm.environment import ENVIRONMENT
from tests.support import vllm_gpu_choices


def _serve(line):
    engine = None
    with suppress(EOFError):
        while True:
            first, *arguments = line.recv()
            try:
                if isinstance(first, EngineConfig):
                    engine, result = engines.start("vllm", first), None
                elif first in _OF_SETTINGS:
                    result = _OF_SETTINGS[first](engine._core.settings)
                elif first in _OF_PROCESS:
                    result = _OF_PROCESS[first](*arguments)
                else:
                    result = getattr(engine, first)(*arguments)
            except Exception as error:
                sys.excepthook(*sys.exc_info())
                result = error
            line.send(result)


def _batch_sizes(settings):
    return settings.scheduler_config.max_num_batched_tokens, settings.scheduler_config.max_num_seqs


def _dtype(settings):
    return str(settings.model_config.dtype).removeprefix("torch.")


def _choices(settings):
    return {
        "processes": {type(each).__name__ for each in multiprocessing.active_children()},
        "executor": settings.parallel_config.distributed_executor_backend,
        "v2": settings.use_v2_model_runner,
        "async": settings.scheduler_config.async_scheduling,
    }


def _offer_dtypes(names):
    import torch
    from vllm.platforms import current_platform

    platform = type(current_platform)
    before = [str(each).removeprefix("torch.") for each in current_platform.supported_dtypes]
    platform.supported_dtypes = [getattr(torch, name) for name in names]
    return before


_OF_SETTINGS = {"batch_sizes": _batch_sizes, "dtype": _dtype, "choices": _choices}
_OF_PROCESS = {"offer_dtypes": _offer_dtypes, "set_variables": os.environ.update}


def _inspect_models_here():
    """vLLM imports itself anew to look at each architecture, so as not to start CUDA. There is none here."""
    os.environ.update(ENVIRONMENT)
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda function: function()


def _import_torchvision(folder):
    """vLLM's multimodal classes import it. Its compiled operators need CUDA's torch, and text uses none."""
    import torch

    for name in ("nms", "qnms"):
        torch.library.define(
            f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        )
    sys.path.append(folder)


# A spawned process imports this module too.
if sys.argv[2:]:
    _import_torchvision(sys.argv[2])
if vllm_gpu_choices.VARIABLE in os.environ:
    os.environ.update(ENVIRONMENT)
    vllm_gpu_choices.force()

if __name__ == "__main__":
    _inspect_models_here()
    _serve(Connection(int(sys.argv[1])))
