"""This package reads what the user asked for: a session's options, config.toml and keys."""
