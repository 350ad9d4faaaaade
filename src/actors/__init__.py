"""An actor is a Trio task that owns some state, and is reached only through its inbox.

A session has five of them, which `group.SessionGroup` joins. To change a session, send it a
message through the group. To read it, use the group's `view`, which shows the last commit.

Sends that may block go one way: from a caller to steering or approvals, from any actor to the
session, and from the session to the journal. The session hands out work with `post`, into room
that the turn machine has reserved. So it waits for no one but the journal, which waits for no one,
and there can be no deadlock.
"""
