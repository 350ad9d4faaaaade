"""This package speaks Google's Gemini API."""

from ..codec import Codec
from .decoder import GoogleDecoder
from .encoder import GoogleEncoder

CODEC = Codec(GoogleEncoder, GoogleDecoder)
