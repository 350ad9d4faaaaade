"""The providers that need no configuration. config.toml overrides any part of one."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit


class Preset(NamedTuple):
    title: str
    base_url: str
    variables: tuple[str, ...] = ()  # where its key usually is; the first that is set counts
    models: tuple[str, ...] = ()  # a few to offer, the default first. Any other id works too
    api: str = "openai-completions"
    prices: str = ""  # its id in genai-prices and in known_models.py
    multimodal: bool = False  # whether those in `models` are known to take images
    url_variable: str = ""  # its SDK reads this, so a key set beside it is for that address
    key_of: str = ""  # the preset whose key it shares
    url_path: str = ""  # added to an address that has no path of its own
    placeholder: str = ""  # the part of `base_url` that differs from user to user
    region_variables: tuple[str, ...] = ()  # the first that is set replaces the placeholder
    token_variable: str = ""  # holds a bearer token, for use when there is no key
    headers_variable: str = ""  # holds more headers, one "Name: value" a line
    workspace_variable: str = ""  # holds the value of the anthropic-workspace-id header
    bearer_only: bool = False  # its key goes in no header but Authorization, whatever the API
    lists_models: bool = True  # whether its live list has the ids that a request takes
    # Users had providers of this name, and had its variable set, before it became a preset. So it
    # gives way to their own table, and its variable alone never displaces another default model.
    gives_way: bool = False

    @property
    def is_hosted(self) -> bool:
        """A server of the user's own has no known models, and may need no key."""
        return bool(self.models)

    @property
    def all_variables(self) -> tuple[str, ...]:
        for_headers = (self.token_variable, self.headers_variable, self.workspace_variable)
        return (*self.variables, self.url_variable, *self.region_variables, *for_headers)


_QWEN = ("qwen4-max", "qwen3.8-flash", "qwen3.7-plus")

PRESETS = {
    "anthropic": Preset(
        "Anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        (
            "claude-sonnet-5-5",
            "claude-sonnet-5-6",
            "claude-opus-5-6",
            "claude-opus-5-5",
            "claude-haiku-5-5",
        ),
        api="anthropic-messages",
        prices="anthropic",
        multimodal=True,
        url_variable="ANTHROPIC_BASE_URL",
        token_variable="ANTHROPIC_AUTH_TOKEN",
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
        workspace_variable="ANTHROPIC_WORKSPACE_ID",
    ),
    "openai": Preset(
        "OpenAI",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"),
        api="openai-responses",
        prices="openai",
        multimodal=True,
        url_variable="OPENAI_BASE_URL",
    ),
    "google": Preset(
        "Google Gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("gemini-3.8-flash", "gemini-4-neon", "gemini-4-hydrogen"),
        api="google-generative-ai",
        prices="google",
        multimodal=True,
    ),
    "deepseek": Preset(
        "DeepSeek",
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        ("deepseek-flash", "deepseek-v4-pro"),
        prices="deepseek",
    ),
    "qwen": Preset(
        "Qwen (DashScope)",
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        ("DASHSCOPE_API_KEY",),
        _QWEN,
        prices="qwen",
    ),
    "qwen-anthropic": Preset(
        "Qwen (DashScope, Anthropic's API)",
        "https://dashscope-intl.aliyuncs.com/apps/anthropic",
        ("DASHSCOPE_API_KEY",),
        _QWEN,
        api="anthropic-messages",
        prices="qwen",
        key_of="qwen",
    ),
    "moonshot": Preset(
        "Moonshot (Kimi)",
        "https://api.moonshot.ai/v1",
        ("MOONSHOT_API_KEY",),
        ("kimi-k2.7-code", "kimi-k3"),
        prices="moonshotai",
        multimodal=True,
    ),
    "zhipu": Preset(
        "Zhipu (GLM)",
        "https://open.bigmodel.cn/api/paas/v4",
        ("ZHIPUAI_API_KEY", "ZHIPU_API_KEY"),
        ("glm-5.3", "glm-5.3-flash"),
        prices="zhipuai",
    ),
    "openrouter": Preset(
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        ("anthropic/claude-sonnet-5.5", "qwen/qwen3.8-flash"),
        prices="openrouter",
    ),
    "groq": Preset(
        "Groq",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        ("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
        prices="groq",
    ),
    "mistral": Preset(
        "Mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        ("mistral-medium-latest", "mistral-small-latest"),
        prices="mistral",
    ),
    "azure": Preset(
        "Azure OpenAI",
        "https://RESOURCE.openai.azure.com/openai/v1",
        ("AZURE_OPENAI_API_KEY",),
        ("gpt-6.2-sol", "gpt-6-luna"),
        api="openai-responses",
        prices="azure",
        multimodal=True,
        url_variable="AZURE_OPENAI_ENDPOINT",
        url_path="/openai/v1",
        placeholder="RESOURCE",
        lists_models=False,  # a request names a deployment, and the list has none of those
        gives_way=True,
    ),
    "bedrock": Preset(
        "Amazon Bedrock (Claude)",
        "https://bedrock-mantle.REGION.api.aws/anthropic",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("anthropic.claude-sonnet-5-5", "anthropic.claude-opus-5-5", "anthropic.claude-haiku-5-5"),
        api="anthropic-messages",
        prices="aws",
        multimodal=True,
        url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        placeholder="REGION",
        region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
        bearer_only=True,
        lists_models=False,
        gives_way=True,
    ),
    "xai": Preset(
        "xAI",
        "https://api.x.ai/v1",
        ("XAI_API_KEY",),
        ("grok-4.7", "grok-4.6"),
        api="openai-responses",
        prices="x-ai",
        multimodal=True,
        gives_way=True,
    ),
    "together": Preset(
        "Together",
        "https://api.together.ai/v1",
        ("TOGETHER_API_KEY",),
        ("zai-org/GLM-5.3", "moonshotai/Kimi-K3.1-Pro"),
        prices="together",
        url_variable="TOGETHER_BASE_URL",
        url_path="/v1",
        gives_way=True,
    ),
    "fireworks": Preset(
        "Fireworks",
        "https://api.fireworks.ai/inference/v1",
        ("FIREWORKS_API_KEY",),
        ("accounts/fireworks/models/glm-5p3", "accounts/fireworks/models/kimi-k3p1-pro"),
        prices="fireworks",
        gives_way=True,
    ),
    "cerebras": Preset(
        "Cerebras",
        "https://api.cerebras.ai/v1",
        ("CEREBRAS_API_KEY",),
        ("gpt-oss-120b", "qwen-3.8-27b"),
        prices="cerebras",
        url_variable="CEREBRAS_BASE_URL",
        url_path="/v1",
        gives_way=True,
    ),
    "zai": Preset(
        "Z.ai (GLM)",
        "https://api.z.ai/api/paas/v4",
        ("ZAI_API_KEY",),
        ("glm-5.3", "glm-5.4", "glm-5.3-flash"),
        prices="zai",
        url_variable="ZAI_BASE_URL",
        gives_way=True,
    ),
    "ollama": Preset("Ollama", "http://localhost:11434/v1"),
    "vllm": Preset("vLLM", "http://localhost:8000/v1", ("VLLM_API_KEY",)),
    "llamacpp": Preset("llama.cpp", "http://localhost:8080/v1", ("LLAMA_API_KEY",)),
    "lmstudio": Preset("LM Studio", "http://localhost:1234/v1", ("LM_API_TOKEN",)),
}
NO_PRESET = Preset("", "")

# What has a key and is not a provider of models.
SERVICES = {"tavily": ("TAVILY_API_KEY",)}

# Every variable that decides which service is reached, or with which key.
VARIABLES = frozenset(
    {name for preset in PRESETS.values() for name in preset.all_variables}
    | {name for names in SERVICES.values() for name in names}
) - {""}


def vendor_at(base_url: str) -> str:
    """Return `Preset.prices` of the preset that is at the host of `base_url`, or else ""."""
    host = urlsplit(base_url).hostname or ""
    if host.startswith("dashscope") and host.endswith(".aliyuncs.com"):
        return "qwen"
    if host.startswith("bedrock-mantle.") and host.endswith(".api.aws"):
        return "aws"
    for preset in PRESETS.values():
        if preset.prices and urlsplit(preset.base_url).hostname == host:
            return preset.prices
    return ""
