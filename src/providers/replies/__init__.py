"""These modules hold the parts of decoding a reply that all APIs share."""
