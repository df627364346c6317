"""Loads the weights onto the device."""

import os
import re
from pathlib import Path
from typing import Any

import torch
import transformers

from evalrun.core import cpus
from evalrun.core.errors import InvalidInput
from evalrun.core.warnings import warn
from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig

_SPARE_COPY = re.compile(r"\.(?:modules_to_save|original_module)\.weight$")


def load_model(config: EngineConfig, architecture: Any) -> Any:
    if config.model.engine_args:
        names = ", ".join(config.model.engine_args)
        raise InvalidInput(f"The torch engine takes no engineArgs. Remove {names}, or set engine: vllm.")
    device = _device(config.gpus)
    # On recent GPUs torch prefers cuDNN's attention, which plans anew for each shape: here, for each pass.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(cpus.available(), torch.get_num_threads()))
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with checkpoint.loading(config, "weights"):
        model = _read(config, architecture).to(device)
    return (_adapted(model, config) if config.adapter else model).requires_grad_(False).eval()


def save_merged(config: EngineConfig, folder: Path) -> None:
    """Adds the adapter to the weights in float32, and saves them in the base model's precision."""
    architecture = checkpoint.read_architecture(config)
    load_model(config, architecture).to(architecture.dtype or torch.float32).save_pretrained(folder)
    checkpoint.read_tokenizer(config).save_pretrained(folder)


def _device(gpus: int) -> str:
    if gpus and not torch.cuda.is_available():
        raise InvalidInput(
            f"The run has a GPU, but torch {torch.__version__} cannot use it. Use a CUDA build of torch, "
            "as in the default runner image, or hide the GPU with CUDA_VISIBLE_DEVICES=''.",
            "GpuUnusable",
        )
    if gpus > 1:
        warn(f"The torch engine uses one of the {gpus} GPUs. The vllm engine uses them all.")
    return "cuda" if gpus else "cpu"


def _read(config: EngineConfig, architecture: Any) -> Any:
    trusted = config.model.trust_remote_code
    capped = getattr(architecture.get_text_config(), "attn_logit_softcapping", None)
    model_class = (
        transformers.AutoModelForImageTextToText if config.most_images else text_model_class(architecture)
    )
    loaded: Any = model_class.from_pretrained(
        config.weights,
        dtype=getattr(torch, config.dtype),
        trust_remote_code=trusted,
        use_safetensors=None if trusted else True,
        attn_implementation="eager" if capped else None,  # the default kernel cannot cap
        output_loading_info=True,
    )
    model, report = loaded
    # transformers fills absent weights with random numbers, and only logs it.
    if absent := sorted(report["missing_keys"]):
        raise ValueError(f"the files lack {len(absent)} of them, such as {absent[0]}")
    return model


def text_model_class(architecture: Any) -> Any:
    """Some multimodal families, such as Mistral 3, have no class for text alone."""
    kind = type(architecture)
    is_text = kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_text and kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _adapted(model: Any, config: EngineConfig) -> Any:
    checkpoint.read_adapter_rank(config)
    with checkpoint.loading(config, "adapter"):
        import peft

        if size := checkpoint.read_adapter_vocabulary_size(config):
            model.resize_token_embeddings(size, mean_resizing=False)
        adapted = peft.PeftModel(model, peft.PeftConfig.from_pretrained(config.adapter))
        report = adapted.load_adapter(config.adapter, "default", torch_device=str(model.device))
        # peft saves an embedding that it trained whole under two more names.
        unread = [name for name in report.unexpected_keys if not _SPARE_COPY.search(name)]
        if strays := [*report.missing_keys, *unread]:
            raise ValueError(f"it was made for another model: {strays[0]} has no counterpart")
        # In half precision, adding the adapter's small changes to the weights would round them away.
        return _merged(adapted) if model.dtype == torch.float32 else adapted.get_base_model()


def _merged(adapted: Any) -> Any:
    """A change to the head must not reach an embedding that shares its weight, nor the other way round."""
    model = adapted.get_base_model()
    head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    if any(hasattr(layer, "lora_A") for layer in (head, embedding)):
        inner = getattr(head, "base_layer", head)
        inner.weight = torch.nn.Parameter(inner.weight.clone())
    merged = adapted.merge_and_unload()
    if merged.get_output_embeddings().weight is not merged.get_input_embeddings().weight:
        merged.config.tie_word_embeddings = merged.config.get_text_config().tie_word_embeddings = False
    return merged
