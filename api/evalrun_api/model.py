"""The part of the spec that names a model and says how it generates."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from evalrun_api.base import Name, Passthrough, Pem, Rule, SecretKeyRef, Section, Text, Uri
from evalrun_api.prices import Prices

EngineName = Literal["vllm", "torch", "openai"]
EngineKind = Literal[EngineName, "function"]
"""No manifest can name the last: only the Python API passes one."""
ImageName = Literal["slim", "cpu", "vllm"]
OPTIONAL_SAMPLING = ("top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")


class EngineImages(NamedTuple):
    """The smallest runner image that has an engine, for a pod without and with a GPU."""

    cpu: ImageName
    gpu: ImageName


ENGINE_IMAGES: dict[EngineKind, EngineImages] = {
    "vllm": EngineImages("vllm", "vllm"),
    "torch": EngineImages("cpu", "vllm"),
    "openai": EngineImages("slim", "slim"),
}


class Generation(Section):
    """How text is generated."""

    max_tokens: int = Field(default=512, ge=1, le=1_000_000)
    """Most new tokens in a reply, thinking included unless that has a budget of its own in thinkingTokens.
    A reply that reaches it counts as truncated."""
    thinking_tokens: int | None = Field(default=None, ge=0, le=1_000_000)
    """Most tokens of thinking, apart from maxTokens. Default: 32768 for a thinking model while maxTokens is
    the default or the benchmark's own, else 0, with which thinking counts against maxTokens."""
    temperature: float = Field(default=0, ge=0, le=5)
    """Sampling temperature; 0 is greedy."""
    top_p: float = Field(default=1, gt=0, le=1)
    """Nucleus sampling: the share of probability to draw from."""
    top_k: int | None = Field(default=None, ge=0, le=1_000_000)
    """Draw from this many of the likeliest tokens; 0 is all. Default: all."""
    min_p: float | None = Field(default=None, ge=0, le=1)
    """Draw only tokens that have this share of the likeliest one's probability."""
    repetition_penalty: float | None = Field(default=None, gt=0, le=10)
    """Above 1, tokens of the prompt and of the reply so far become less likely, as in transformers."""
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    """Taken once from the logit of each token that the reply has used."""
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    """Taken from a token's logit for each time that the reply has used it."""
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field(default=[], max_length=32)
    """Texts that end a reply. They do not apply inside a model's thinking. Default: where the prompt's
    template starts again."""
    samples: int = Field(default=1, ge=1, le=1024)
    """Replies for each row."""
    seed: int = Field(default=0, ge=0, le=2**31 - 1)
    """Seed for sampling. Each row and sample draws from a stream of its own."""

    @property
    def optional_sampling(self) -> dict[str, Any]:
        """Those that are set, by their names in a request."""
        return {name: value for name in OPTIONAL_SAMPLING if (value := getattr(self, name)) is not None}


class Endpoint(Section):
    """An OpenAI-compatible server."""

    url: Annotated[Uri, Field(pattern=r"^https?://[^/@\s]+(/\S*)?$")]
    """Base URL, usually ending in /v1; for Azure, in /openai/v1. It must hold no credentials."""
    concurrency: int = Field(default=8, ge=1, le=4096)
    """Requests in flight, for each shard."""
    api_key_secret_ref: SecretKeyRef | None = None
    """The API key. Locally EVALRUN_SECRET_NAME__KEY stands in, or OPENAI_API_KEY if it is meant for
    this server."""
    timeout_seconds: int = Field(default=600, ge=1, le=86400)
    """Time allowed for one request."""
    max_retries: int = Field(default=6, ge=0, le=100)
    """Retries of a request after a server error, a timeout or a broken reply."""
    wait_seconds: int | None = Field(default=None, ge=0, le=86400)
    """How long to wait for a server that is down. Default: 1800 while it says that it is loading, else 20
    for each of maxRetries."""
    api: Literal["auto", "chat", "responses"] = "auto"
    """The route for chat turns: /chat/completions or /responses. auto takes the second where the server
    refuses the first for this model."""
    headers: dict[str, Annotated[str, Field(max_length=4096)]] = Field(default={}, max_length=32)
    """Extra HTTP headers. For a secret value use headersFromEnv."""
    headers_from_env: dict[str, Name] = Field(default={}, max_length=32)
    """Extra HTTP headers, each mapped to the environment variable that holds its value."""
    ca_bundle: Pem | None = None
    """PEM certificates of a private CA to trust."""
    token_budget: int | None = Field(default=None, ge=1)
    """Prompt and output tokens that the execution may spend. Past it the run stops and keeps its work."""
    prices: Prices | None = None
    """What tokens cost, for `evalrun estimate`, the summary's cost and spec.maxCost."""
    batch: bool = False
    """Send the requests through OpenAI's batch API, which costs less and can take a day."""

    rules = (
        Rule(
            "tokenBudget does not work with batch; use spec.maxCost",
            "!has(self.tokenBudget) || !has(self.batch) || !self.batch",
            lambda e: e.token_budget is None or not e.batch,
        ),
    )


class Model(Section):
    """A model and the engine that runs it."""

    name: Uri
    """Hub id, s3:// prefix, folder, or the endpoint's name for the model."""
    display_name: Name | None = None
    """Name shown in tables and Prometheus labels."""
    revision: Name | None = None
    """Hub branch, tag or commit. For an endpoint, any text that names the deployed version."""
    engine: EngineName | None = None
    """Default: openai with an endpoint, vllm with a GPU, else torch."""
    endpoint: Endpoint | None = None
    """The server that runs the model."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Precision. auto is float32 on a CPU. On a GPU it is the checkpoint's 16-bit type, else bfloat16."""
    tokenizer: Uri | None = None
    """Hub id, s3:// prefix or folder of a tokenizer, where it is not the model's own."""
    base_config: Uri | None = None
    """Hub id, s3:// prefix or folder with the config.json and tokenizer of a raw checkpoint. name may then
    be a torch.distributed.checkpoint folder or a .pt file, which prepare converts."""
    adapter: Uri | None = None
    """Hub id, s3:// prefix or folder of a LoRA adapter. name may be one too: it then names its own base."""
    chat_template: bool | None = None
    """Whether prompts are chat turns. Default: true when the model has a template, unless it is recognised
    as a base model."""
    chat_template_args: Passthrough = Field(default={})
    """Variables for the chat template, such as enable_thinking."""
    chat_template_uri: Uri | None = None
    """A Jinja file that replaces the model's chat template."""
    tool_parser: Name | None = None
    """The parser of vLLM that reads tool calls, such as hermes. Default: one that fits the chat template."""
    max_model_len: int | None = Field(default=None, ge=2)
    """Context window in tokens. Default: the model's own."""
    quantization: Name | None = None
    """vLLM's quantization method, such as awq or fp8."""
    engine_args: Passthrough = Field(default={})
    """Arguments for the engine: vLLM's engine arguments, or extra fields of an endpoint's request body."""
    trust_remote_code: bool = False
    """Run Python code that comes with the model, and load pickled weights."""
    token_secret_ref: SecretKeyRef | None = None
    """Hub token for a gated or private model. Locally HF_TOKEN stands in."""
    reuse: Literal["always", "execution"] | None = None
    """Whether responses outlive the execution. Default: always, but execution for a model or judge
    behind an endpoint with no revision."""

    rules = (
        Rule(
            "engine openai needs endpoint, and endpoint works only with engine openai",
            "!has(self.engine) || (self.engine == 'openai') == has(self.endpoint)",
            lambda m: m.engine is None or (m.engine == "openai") == (m.endpoint is not None),
        ),
        Rule(
            "adapter does not work with an endpoint; put the server's name for the adapter in name",
            "!has(self.adapter) || !has(self.endpoint)",
            lambda m: m.adapter is None or m.endpoint is None,
        ),
        Rule(
            "baseConfig is for a trainer's raw checkpoint, and works with neither endpoint nor adapter",
            "!has(self.baseConfig) || (!has(self.endpoint) && !has(self.adapter))",
            lambda m: m.base_config is None or (m.endpoint is None and m.adapter is None),
        ),
        Rule(
            "toolParser does not work with an endpoint, which reads tool calls itself; remove it",
            "!has(self.toolParser) || !has(self.endpoint)",
            lambda m: m.tool_parser is None or m.endpoint is None,
        ),
        Rule(
            "quantization needs engine vllm",
            "!has(self.quantization) || (has(self.engine) && self.engine == 'vllm')",
            lambda m: m.quantization is None or m.engine == "vllm",
        ),
        Rule(
            "chatTemplateUri has no effect with chatTemplate: false; remove one of them",
            "!has(self.chatTemplateUri) || !has(self.chatTemplate) || self.chatTemplate",
            lambda m: m.chat_template_uri is None or m.chat_template is not False,
        ),
    )

    @property
    def shown_name(self) -> str:
        return self.display_name or self.name


class Judge(Model):
    """The model that grades answers for the judge metrics."""

    generation: Generation | None = None
    """How the judge generates. Default: greedy, with up to 512 tokens."""
    instructions: Text | None = None
    """Text added to every prompt of the judge, such as house rules on units or rounding."""
