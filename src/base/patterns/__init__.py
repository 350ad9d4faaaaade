"""These modules match paths against globs and .gitignore rules."""
