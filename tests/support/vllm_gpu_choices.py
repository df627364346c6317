"""Makes vLLM's CPU build choose as it does with CUDA, in each process that vllm_host starts."""

import os

VARIABLE = "EVALRUN_TEST_GPU_CHOICES"
ENVIRONMENT = {VARIABLE: "1", "TRITON_INTERPRET": "1"}
"""The V2 model runner is made of Triton kernels, which Triton's interpreter runs on a CPU."""
_START_METHOD = "VLLM_WORKER_MULTIPROC_METHOD"


def force():
    _offer_triton()
    _undo_the_cpu_platforms_choices()
    _hold_swaps_to_their_addresses()


def _offer_triton():
    """vLLM takes V2 wherever it finds a Triton backend for its device."""
    from triton import backends

    backends.backends["cpu"] = backends.Backend(compiler=None, driver=None)
    import vllm.triton_utils  # noqa: F401

    del backends.backends["cpu"]


def _undo_the_cpu_platforms_choices():
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def update_as_for_cuda(config):
        scheduler, parallel = config.scheduler_config, config.parallel_config
        before = scheduler.async_scheduling, parallel.distributed_executor_backend
        method = os.environ.get(_START_METHOD, "fork")
        update(config)
        scheduler.async_scheduling, parallel.distributed_executor_backend = before
        os.environ[_START_METHOD] = method

    CpuPlatform.check_and_update_config = staticmethod(update_as_for_cuda)


def _hold_swaps_to_their_addresses():
    """A CUDA graph goes on reading the addresses that it was captured with."""
    from evalrun.engines.vllm.worker import WeightSwap

    swap = WeightSwap.evalrun_swap_weights

    def addresses(worker):
        model = worker.model_runner.get_model()
        return {name: each.data_ptr() for name, each in (*model.named_parameters(), *model.named_buffers())}

    def swap_in_place(worker, folder):
        before = addresses(worker)
        return swap(worker, folder) and addresses(worker) == before

    WeightSwap.evalrun_swap_weights = swap_in_place
