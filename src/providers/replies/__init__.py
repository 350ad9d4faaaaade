"""These modules hold what decoding a streamed reply is in every API."""
