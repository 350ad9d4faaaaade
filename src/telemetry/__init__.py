"""This package exports what a session does as OpenTelemetry spans."""
