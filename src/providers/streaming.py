"""A model behind any of the APIs: post, decode the stream, and give way on what is refused."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from .. import __version__
from ..core.messages import (
    CHARACTERS_PER_TOKEN,
    AssistantMessage,
    Tokens,
    UserMessage,
    estimate_tokens,
)
from ..core.model import Endpoint, ModelError, ReplyListener, Request
from .failures import RejectionError, classify
from .http.client import Client
from .http.sse import MAX_EVENT_BYTES, EventSplitter
from .replies.decoder import Decoder
from .requests.encoder import Encoder
from .requests.schemas import tools_at_fault

_LEAST_CUT_PROMPT = 2048  # the smallest window that Ollama has used by default


class StreamingModel:
    def __init__(self, endpoint: Endpoint, encoder: Encoder, decoder: type[Decoder]) -> None:
        self.endpoint = endpoint
        self._client = Client(encoder.url(), endpoint.timeout)
        self._encoder = encoder
        self._decoder = decoder
        self._warned_of_cut = False
        self._last_prompt = 0

    async def aclose(self) -> None:
        await self._client.aclose()

    async def generate(
        self, request: Request, listener: ReplyListener
    ) -> tuple[AssistantMessage, Tokens]:
        concessions: dict[str, str] = {}  # the last word on each subject
        succeeded = False
        try:
            message, tokens = await self._negotiate(request, listener, concessions)
            succeeded = True
        except RejectionError as error:
            advice = await self._advice(request, error)
            if not advice:
                raise
            raise ModelError(error.kind, advice) from error
        finally:
            self._encoder.end_request(succeeded)
            for text in filter(None, [*self._encoder.notices, *concessions.values()]):
                listener.notice(f"{self.endpoint.name} {text}")
            self._encoder.notices.clear()
        self._check_for_cut(request, tokens, listener)
        return message, tokens

    async def _negotiate(
        self, request: Request, listener: ReplyListener, concessions: dict[str, str]
    ) -> tuple[AssistantMessage, Tokens]:
        """Post `request` until the server takes it, adding to `concessions` what is given up."""
        fail = partial(classify, self.endpoint, 200, {})
        while True:  # bounded: each round gives something up, and there is little to give
            body = self._encoder.body(request)
            decoder = self._decoder(self.endpoint.name, listener, fail, self._encoder.limit.sent)
            reply = _Reply(self.endpoint, decoder)
            try:
                await self._client.post(self._headers(), body, reply)
                return reply.result()
            except RejectionError as error:
                if decoder.size:  # the listener has heard a part, which only a retry can void
                    raise
                given = self._encoder.concede(request, body, error)
                if not given:
                    raise
                concessions[given.subject] = given.text

    def _headers(self) -> dict[str, str]:
        headers = {
            "content-type": "application/json",
            "accept": "text/event-stream, application/json",
            "accept-encoding": "identity",
            "user-agent": f"oarlock/{__version__}",
            **self._encoder.headers(),
        }
        for name, value in self.endpoint.headers.items():
            name = name.lower()
            if name == "anthropic-beta" and name in headers:  # a list, to which both add
                value = f"{value},{headers[name]}"
            headers[name] = value
        return headers

    async def _advice(self, request: Request, error: RejectionError) -> str:
        """Return a more helpful text for `error`, or nothing if there is none."""
        if error.kind == "request":
            names = ", ".join(tools_at_fault(request.tools, error.body))
            if names:
                remedy = "Correct its schema, or leave it out with --tools."
                return f"{error.cause} The tool at fault is {names}. {remedy}"
        if error.kind == "not_found":
            from .listing import not_found_hint  # on use, to keep start-up quick

            hint = await not_found_hint(self.endpoint)
            if hint:
                return f"{error} {hint}"
        return ""

    def _check_for_cut(self, request: Request, tokens: Tokens, listener: ReplyListener) -> None:
        if self._warned_of_cut or tokens.prompt < _LEAST_CUT_PROMPT // 2:
            return
        last, self._last_prompt = self._last_prompt, tokens.prompt
        if 0 < last < tokens.prompt and estimate_tokens(request.messages[-1]) < last // 10:
            return  # the count still grows, and little was added
        # Without images: what one costs differs tenfold between models.
        sent = len(request.system) // CHARACTERS_PER_TOKEN + sum(
            estimate_tokens(m if isinstance(m, AssistantMessage) else UserMessage(m.text))
            for m in request.messages
        )
        if tokens.prompt < sent * 0.6:
            self._warned_of_cut = True
            listener.notice(
                f"{self.endpoint.name} read {tokens.prompt:,} tokens of about {sent:,}, so it may "
                "be cutting the prompt. Raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH), "
                "or lower --context-window to match."
            )


class _Reply:
    def __init__(self, endpoint: Endpoint, decoder: Decoder) -> None:
        self.status = 0
        self._endpoint = endpoint
        self._headers: Mapping[str, str] = {}
        self._decoder = decoder
        self._events = EventSplitter()
        self._whole: bytearray | None = bytearray()  # until the body turns out to be a stream

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self._headers = status, headers

    def feed(self, data: bytes) -> bool:
        if self.status == 200 and (events := self._events.feed(data)):
            self._whole = None
            self._decoder.feed(events)
        elif self._whole is not None:
            self._whole += data
            return len(self._whole) > MAX_EVENT_BYTES
        return self._decoder.done

    def result(self) -> tuple[AssistantMessage, Tokens]:
        whole = bytes(self._whole or b"").strip()
        if self.status != 200:
            raise classify(
                self._endpoint, self.status, self._headers, whole.decode(errors="replace")
            )
        if whole.startswith(b"<"):
            text = "the answer is a web page. Check the base URL, which often ends in /v1."
            raise ModelError("not_found", text)
        # A server that ignores `stream`, or that sends an error with status 200, sends JSON.
        self._decoder.feed([whole] if whole.startswith(b"{") else self._events.finish())
        return self._decoder.result()
