"""This module checks a URL that a person wrote."""

from urllib.parse import urlsplit


def url_problem(url: str) -> str:
    """Return what is wrong with `url`, or "" if nothing is."""
    if _is_http_url(url):
        return ""
    return "this is not a URL; write it like https://api.example.com/v1"


def _is_http_url(url: str) -> bool:
    if not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and port != 0
