"""This package keeps what lasts between runs: sessions, their records, and artifacts."""
