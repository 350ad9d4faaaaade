"""This package speaks OpenAI's Chat Completions API, which most servers offer."""

from ..codec import Codec
from .decoder import ChatDecoder
from .encoder import ChatEncoder

CODEC = Codec(ChatEncoder, ChatDecoder)
