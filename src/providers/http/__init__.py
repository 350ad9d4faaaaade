"""This package is the HTTP client that carries requests to a model."""
