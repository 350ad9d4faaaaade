"""Every layer may use these helpers. They know nothing of agents or sandboxes."""
