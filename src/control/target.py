"""Getting a command to a session, whether it is live in another process or only stored."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import Any

from ..base.errors import ConfigError, OarlockError, RefusedError
from .client import NoAnswerError
from .lookup import Located

Json = dict[str, Any]


class SessionTarget(Located):
    def waiting(self) -> Json:
        """Its open request and its undelivered messages."""
        if self.live:
            return self.live
        from ..store.offline import reading

        with reading(self.state, self.id) as stored:
            return stored.state.describe_waiting()

    def send(self, name: str, **fields: Any) -> Json:
        """The reply. It has `stored` if the session is not running."""
        if not (connection := self.connect()):
            return self._at_rest(name, fields) | {"stored": True}
        with closing(connection):
            command = {"command": name, "session": self.id} | fields
            try:
                return (
                    connection.ask(command, None) if fields.get("wait") else connection.ask(command)
                )
            except (NoAnswerError, RefusedError) as error:
                # The journal knows whether the message was taken before the process went.
                if name == "steer" and (reply := self._stored_steer(fields)):
                    return reply
                if name == "steer" and isinstance(error, NoAnswerError):
                    raise OarlockError(
                        f"{error} To retry safely, add --id {fields['id']}."
                    ) from None
                raise

    def _stored_steer(self, fields: Json) -> Json | None:
        from ..core.records import SteerQueued
        from ..core.steering import SteerStatus, is_retry, message_in, require_delivered
        from ..store.offline import reading

        steer = SteerQueued(fields["id"], fields["text"], fields["delivery"])
        fates = []
        # A batch, or a task that has not begun, is in no journal.
        with suppress(ConfigError), reading(self.state, self.id) as stored:
            fates = [e.record for e in stored.branch if isinstance(e.record, SteerStatus)]
        fate = {message_in(fate).id: fate for fate in fates}.get(steer.id)
        if not (fate and is_retry(steer, fate)):
            return None
        if fields["wait"]:
            require_delivered(fate)
        return {"ok": True, "id": steer.id}

    def _at_rest(self, name: str, fields: Json) -> Json:
        from ..core import forms, inputs
        from ..core import records as r
        from ..store.offline import editing

        if name == "steer" and (reply := self._stored_steer(fields)):
            return reply
        if name not in ("withdraw", "approve", "reject", "answer"):
            remedy = f"Add a turn with `oarlock run --resume {self.id}`."
            raise RefusedError(next(iter(self.silent), f"the session is not running. {remedy}"))
        with editing(self.state, self.id) as stored:
            question, id = stored.state.question, fields["id"]
            if name == "withdraw":
                stored.command(inputs.Withdraw(id))
            elif name == "answer":
                stored.command(forms.answer(question, id, fields["values"]))
            else:
                reason, for_session = fields.get("reason", ""), fields.get("for_session", False)
                id = forms.request_id(question, id)
                stored.command(r.Answered(id, name == "approve", "user", reason, for_session))
        return {"ok": True}
