"""A skill is a folder of instructions that the model can load when it needs them."""
