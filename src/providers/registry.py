"""Each wire API by its name."""

from __future__ import annotations

from ..core.model import Endpoint, Model
from .replies.decoder import Decoder
from .requests.encoder import Encoder
from .streaming import StreamingModel


def open_model(endpoint: Endpoint) -> Model:
    encoder, decoder = codec(endpoint.api)
    return StreamingModel(endpoint, encoder(endpoint), decoder)


def codec(api: str) -> tuple[type[Encoder], type[Decoder]]:
    if api == "openai-responses":
        from .openai_responses.decoder import ResponsesDecoder
        from .openai_responses.encoder import ResponsesEncoder

        return ResponsesEncoder, ResponsesDecoder
    if api == "anthropic-messages":
        from .anthropic.decoder import AnthropicDecoder
        from .anthropic.encoder import AnthropicEncoder

        return AnthropicEncoder, AnthropicDecoder
    if api == "google-generative-ai":
        from .google.decoder import GoogleDecoder
        from .google.encoder import GoogleEncoder

        return GoogleEncoder, GoogleDecoder
    from .openai_chat.decoder import ChatDecoder
    from .openai_chat.encoder import ChatEncoder

    return ChatEncoder, ChatDecoder
