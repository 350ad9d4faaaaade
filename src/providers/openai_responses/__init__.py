"""This package speaks OpenAI's Responses API."""

from ..codec import Codec
from .decoder import ResponsesDecoder
from .encoder import ResponsesEncoder

CODEC = Codec(ResponsesEncoder, ResponsesDecoder)
