"""These modules hold the parts of building a request that all APIs share."""
