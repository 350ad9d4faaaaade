"""These modules explain to people what a sandbox allows and what it refused."""
