"""This module holds the presets, which are the providers that need no configuration.

To add a provider, give it a row in PRESETS. If it departs from the API that it speaks, also give
it a row in providers/vendors.py. config.toml overrides any part of a preset.
"""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

from ..apis import DEFAULT_API


class Preset(NamedTuple):
    """A preset says where a provider is, and how its own SDK finds its key and address."""

    title: str
    base_url: str
    variables: tuple[str, ...] = ()  # where its key usually is; the first that is set counts
    models: tuple[str, ...] = ()  # a few to offer, the default first. Any other id works too
    api: str = DEFAULT_API
    prices: str = ""  # its id in genai-prices and in known_models.py
    regional_hosts: str = ""  # a glob of its hosts, if they differ by region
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
        """Say whether a vendor runs it. The user's own server has no known models to offer."""
        return bool(self.models)

    @property
    def all_variables(self) -> tuple[str, ...]:
        for_headers = (self.token_variable, self.headers_variable, self.workspace_variable)
        return (*self.variables, self.url_variable, *self.region_variables, *for_headers)


_QWEN_MODELS = ("qwen4-max", "qwen3.8-flash", "qwen3.7-plus")

PRESETS = {
    "anthropic": Preset(
        title="Anthropic",
        base_url="https://api.anthropic.com",
        variables=("ANTHROPIC_API_KEY",),
        models=(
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
        title="OpenAI",
        base_url="https://api.openai.com/v1",
        variables=("OPENAI_API_KEY",),
        models=("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6-luna"),
        api="openai-responses",
        prices="openai",
        multimodal=True,
        url_variable="OPENAI_BASE_URL",
    ),
    "google": Preset(
        title="Google Gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta",
        variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        models=("gemini-3.8-flash", "gemini-4-neon", "gemini-4-hydrogen"),
        api="google-generative-ai",
        prices="google",
        multimodal=True,
    ),
    "deepseek": Preset(
        title="DeepSeek",
        base_url="https://api.deepseek.com/v1",
        variables=("DEEPSEEK_API_KEY",),
        models=("deepseek-flash", "deepseek-v4-pro"),
        prices="deepseek",
    ),
    "qwen": Preset(
        title="Qwen (DashScope)",
        base_url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        variables=("DASHSCOPE_API_KEY",),
        models=_QWEN_MODELS,
        prices="qwen",
        regional_hosts="dashscope*.aliyuncs.com",
    ),
    "qwen-anthropic": Preset(
        title="Qwen (DashScope, Anthropic's API)",
        base_url="https://dashscope-intl.aliyuncs.com/apps/anthropic",
        variables=("DASHSCOPE_API_KEY",),
        models=_QWEN_MODELS,
        api="anthropic-messages",
        prices="qwen",
        key_of="qwen",
    ),
    "moonshot": Preset(
        title="Moonshot (Kimi)",
        base_url="https://api.moonshot.ai/v1",
        variables=("MOONSHOT_API_KEY",),
        models=("kimi-k2.7-code", "kimi-k3"),
        prices="moonshotai",
        multimodal=True,
    ),
    "zhipu": Preset(
        title="Zhipu (GLM)",
        base_url="https://open.bigmodel.cn/api/paas/v4",
        variables=("ZHIPUAI_API_KEY", "ZHIPU_API_KEY"),
        models=("glm-5.3", "glm-5.3-flash"),
        prices="zhipuai",
    ),
    "openrouter": Preset(
        title="OpenRouter",
        base_url="https://openrouter.ai/api/v1",
        variables=("OPENROUTER_API_KEY",),
        models=("anthropic/claude-sonnet-5.5", "qwen/qwen3.8-flash"),
        prices="openrouter",
    ),
    "groq": Preset(
        title="Groq",
        base_url="https://api.groq.com/openai/v1",
        variables=("GROQ_API_KEY",),
        models=("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
        prices="groq",
    ),
    "mistral": Preset(
        title="Mistral",
        base_url="https://api.mistral.ai/v1",
        variables=("MISTRAL_API_KEY",),
        models=("mistral-medium-latest", "mistral-small-latest"),
        prices="mistral",
    ),
    "azure": Preset(
        title="Azure OpenAI",
        base_url="https://RESOURCE.openai.azure.com/openai/v1",
        variables=("AZURE_OPENAI_API_KEY",),
        models=("gpt-6.2-sol", "gpt-6-luna"),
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
        title="Amazon Bedrock (Claude)",
        base_url="https://bedrock-mantle.REGION.api.aws/anthropic",
        variables=("AWS_BEARER_TOKEN_BEDROCK",),
        models=(
            "anthropic.claude-sonnet-5-5",
            "anthropic.claude-opus-5-5",
            "anthropic.claude-haiku-5-5",
        ),
        api="anthropic-messages",
        prices="aws",
        regional_hosts="bedrock-mantle.*.api.aws",
        multimodal=True,
        url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        placeholder="REGION",
        region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
        bearer_only=True,
        lists_models=False,
        gives_way=True,
    ),
    "xai": Preset(
        title="xAI",
        base_url="https://api.x.ai/v1",
        variables=("XAI_API_KEY",),
        models=("grok-4.7", "grok-4.6"),
        api="openai-responses",
        prices="x-ai",
        multimodal=True,
        gives_way=True,
    ),
    "together": Preset(
        title="Together",
        base_url="https://api.together.ai/v1",
        variables=("TOGETHER_API_KEY",),
        models=("zai-org/GLM-5.3", "moonshotai/Kimi-K3.1-Pro"),
        prices="together",
        url_variable="TOGETHER_BASE_URL",
        url_path="/v1",
        gives_way=True,
    ),
    "fireworks": Preset(
        title="Fireworks",
        base_url="https://api.fireworks.ai/inference/v1",
        variables=("FIREWORKS_API_KEY",),
        models=("accounts/fireworks/models/glm-5p3", "accounts/fireworks/models/kimi-k3p1-pro"),
        prices="fireworks",
        gives_way=True,
    ),
    "cerebras": Preset(
        title="Cerebras",
        base_url="https://api.cerebras.ai/v1",
        variables=("CEREBRAS_API_KEY",),
        models=("gpt-oss-120b", "qwen-3.8-27b"),
        prices="cerebras",
        url_variable="CEREBRAS_BASE_URL",
        url_path="/v1",
        gives_way=True,
    ),
    "zai": Preset(
        title="Z.ai (GLM)",
        base_url="https://api.z.ai/api/paas/v4",
        variables=("ZAI_API_KEY",),
        models=("glm-5.3", "glm-5.4", "glm-5.3-flash"),
        prices="zai",
        url_variable="ZAI_BASE_URL",
        gives_way=True,
    ),
    "ollama": Preset(title="Ollama", base_url="http://localhost:11434/v1"),
    "vllm": Preset(title="vLLM", base_url="http://localhost:8000/v1", variables=("VLLM_API_KEY",)),
    "llamacpp": Preset(
        title="llama.cpp", base_url="http://localhost:8080/v1", variables=("LLAMA_API_KEY",)
    ),
    "lmstudio": Preset(
        title="LM Studio", base_url="http://localhost:1234/v1", variables=("LM_API_TOKEN",)
    ),
}
NO_PRESET = Preset(title="", base_url="")

# These services have a key too, but provide no models.
SERVICES = {"tavily": ("TAVILY_API_KEY",)}


def _all_variables() -> frozenset[str]:
    names: set[str] = set()
    for preset in PRESETS.values():
        names.update(preset.all_variables)
    for variables in SERVICES.values():
        names.update(variables)
    return frozenset(names - {""})


# These variables decide which service is reached, or with which key.
VARIABLES = _all_variables()


def vendor_at(base_url: str) -> str:
    """Return `Preset.prices` of the preset that is at the host of `base_url`, or else ""."""
    host = urlsplit(base_url).hostname or ""
    for preset in PRESETS.values():
        if preset.regional_hosts and fnmatchcase(host, preset.regional_hosts):
            return preset.prices
        if preset.prices and urlsplit(preset.base_url).hostname == host:
            return preset.prices
    return ""
