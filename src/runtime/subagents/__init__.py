"""A subagent is a session that another session starts, in the same process."""
