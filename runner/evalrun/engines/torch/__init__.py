"""The torch engine: a stock transformers model, fed so that no token is computed twice."""

from evalrun.engines.description import Description

DESCRIPTION = Description(
    name="torch",
    title="torch",
    implementation="evalrun.engines.torch.engine:TorchEngine",
    packages=("torch", "transformers"),
    corrected_dtypes=("bfloat16", "float16"),
    imports_early=True,
    once_ignored_rope_switch=True,
)
