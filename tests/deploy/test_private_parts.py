"""The parts of other packages that we use though they are not public. A test fails when one moves.

vLLM, Inspect and lm-eval have upper bounds instead.
"""

import pkgutil
import re
from importlib.metadata import distribution

import pytest


@pytest.mark.parametrize(
    "name",
    [
        "atexit:_run_exitfuncs",
        "huggingface_hub.utils:build_hf_headers",
        "huggingface_hub.utils:get_session",
        "huggingface_hub.utils:hf_raise_for_status",
        "pebble:CONSTS.sleep_unit",
        "threading:_shutdown",
        "torch:nn.Module._compiled_call_impl",
        "torch:nn.modules.module._global_forward_hooks",
        "torch:nn.modules.module._global_forward_pre_hooks",
        "torch:ops.aten._scaled_dot_product_flash_attention_for_cpu",
        "torch.distributed.checkpoint.filesystem:_StorageInfo",
        "torch.distributed.checkpoint.metadata:_MEM_FORMAT_ENCODING",
        "torch.serialization:_get_layout",
        "transformers.cli.serving.utils:get_response_template",
        "transformers.integrations.mistral.tokenizer:convert_tekken_tokenizer",
        "transformers.modeling_utils:ALL_ATTENTION_FUNCTIONS",
        "transformers.trainer_callback:CallbackHandler.on_log",
        "transformers.utils.chat_parsing:parse_response",
        "transformers:PreTrainedConfig._attn_implementation",
    ],
)
def test_a_name_is_still_there(name):
    pkgutil.resolve_name(name)


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("mkl", "_mkl_linear"),
        ("mkl", "_mkl_reorder_linear_weight"),
        ("mkldnn", "_linear_pointwise"),
        ("mkldnn", "_reorder_linear_weight"),
    ],
)
def test_torch_still_has_an_operator_for_packed_weights(library, name):
    import torch

    if not getattr(torch.backends, library).is_available():
        pytest.skip(f"this build of torch has no {library}")
    assert hasattr(getattr(torch.ops, library), name)


def test_a_layer_still_keeps_its_parts_in_these_tables():
    from torch import nn

    assert vars(nn.Module()).keys() >= {"_buffers", "_forward_hooks", "_forward_pre_hooks", "_modules"}


@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("accelerate/accelerator.py", r"\._original_forward = "),
        ("torch/_dynamo/eval_frame.py", r"self\._orig_mod = "),
        ("torch/distributed/algorithms/_checkpoint/checkpoint_wrapper.py", '= "_checkpoint_wrapped_module"'),
        ("torch/distributed/fsdp/_common_utils.py", '= "_fsdp_wrapped_module"'),
        ("torch/distributed/fsdp/_dynamo_utils.py", r"\._is_fsdp_managed_module = True"),
        ("torch/distributed/fsdp/_fully_shard/_fully_shard.py", r"\._is_fsdp_managed_module = True"),
        ("transformers/configuration_utils.py", r"self\._name_or_path = "),
    ],
)
def test_a_mark_that_we_look_for_is_still_set(file, statement):
    """Its absence would raise nothing, and most of these wrappers need a GPU or a process group."""
    source = distribution(file.partition("/")[0]).locate_file(file).read_text("utf-8")
    assert re.search(statement, source)
