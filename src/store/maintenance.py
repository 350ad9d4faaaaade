"""Listing and deleting stored sessions."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import closing, suppress

from ..base.errors import ConfigError
from ..base.text import well_formed
from ..core.messages import Json
from ..workspace.snapshots import Snapshots
from . import locks
from .artifacts import Artifacts
from .journal import Journal, StoredSession

_MENTIONS = """id IN (
    SELECT session FROM records WHERE kind IN ('prompted', 'steer_queued', 'replied') AND instr(
        casefold(coalesce(json_extract(body, '$.text'), json_extract(body, '$.message.text'))), ?
    )
) OR instr(casefold(coalesce(name, '')), ?)"""
_WITH_DIGESTS = """SELECT body FROM records WHERE instr(body, 'digest')"""
_DIGEST = re.compile("[0-9a-f]{64}")


def mentioning(journal: Journal, words: str) -> list[StoredSession]:
    folded = well_formed(words).casefold()
    return journal.sessions(_MENTIONS, folded, folded)


def summary(journal: Journal, session: StoredSession) -> Json:
    def pick(kinds: str, order: str) -> tuple[str, Json]:
        statement = f"SELECT kind, body FROM records WHERE session = ? AND kind IN ({kinds})"
        rows = journal.query(f"{statement} ORDER BY seq {order} LIMIT 1", session.id)
        return (rows[0][0], json.loads(rows[0][1])) if rows else ("", {})

    kind, last = pick("'turn_started', 'turn_ended'", "DESC")
    newest = "SELECT ts FROM records WHERE session = ? ORDER BY seq DESC LIMIT 1"
    ((updated,),) = journal.query(newest, session.id) or [(session.created,)]
    is_live = locks.is_held(journal.path.parent, session.id)
    return {
        "id": session.id,
        "name": session.name,
        "parent": session.settings.get("parent"),
        "workspace": session.workspace,
        "created": session.created,
        "updated": max(updated, session.created),
        "status": "live" if is_live else last.get("status", "crashed" if kind else "empty"),
        "prompt": pick("'prompted'", "ASC")[1].get("text", ""),
    }


def delete(journal: Journal, sessions: Sequence[StoredSession], skip_live: bool) -> list[str]:
    """Delete sessions with their logs and snapshots. Returns the ids of those that went."""
    state, deleted = journal.path.parent, []
    for session in sessions:
        with suppress(*[ConfigError] * skip_live), locks.hold(state, session.id):
            journal.delete(session.id)
            shutil.rmtree(state / "logs" / session.id, ignore_errors=True)
            deleted.append(session.id)
    # A fork refers to snapshots that another session took.
    rows = journal.query(
        "SELECT json_extract(body, '$.id') FROM records WHERE kind = 'snapshotted'"
    )
    for path in (state / "snapshots").glob("*.db") if deleted else ():
        with closing(Snapshots(path)) as snapshots:
            snapshots.collect(lambda: {s.id for s in journal.sessions()}, {id for (id,) in rows})
    if deleted:
        texts = journal.query(f"SELECT settings FROM sessions UNION ALL {_WITH_DIGESTS}")
        Artifacts(state).collect({d for (text,) in texts for d in _DIGEST.findall(text)})
    return deleted
