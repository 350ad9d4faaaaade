"""Every write to a forge passes this gate, which takes a person's approval."""
