"""This package speaks OpenAI's Chat Completions API, which most servers offer."""
