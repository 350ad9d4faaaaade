"""This module is the one table of the wire APIs that Oarlock speaks.

To add an API, write its folder under providers/ and give it a row here. The table lives in
config/ because options and settings are checked against it, and they may not import providers/.
It imports nothing of Oarlock's, so the command line can read it at no cost.
"""

from typing import NamedTuple


class WireApi(NamedTuple):
    folder: str  # under providers/; its __init__.py defines CODEC
    embedded_model_speaks_it: bool = True


DEFAULT_API = "openai-completions"

WIRE_APIS = {
    DEFAULT_API: WireApi("openai_chat"),
    "openai-responses": WireApi("openai_responses"),
    "anthropic-messages": WireApi("anthropic"),
    "google-generative-ai": WireApi("google", embedded_model_speaks_it=False),
}

APIS = tuple(WIRE_APIS)
