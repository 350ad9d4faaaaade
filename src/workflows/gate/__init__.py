"""Every write to a forge passes this gate, which requires a person's approval."""
