"""This package speaks Anthropic's Messages API."""

from ..codec import Codec
from .decoder import AnthropicDecoder
from .encoder import AnthropicEncoder

CODEC = Codec(AnthropicEncoder, AnthropicDecoder)
