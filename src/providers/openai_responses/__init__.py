"""This package speaks OpenAI's Responses API."""
