"""These modules talk to a forge, which is GitHub or Gitea."""
