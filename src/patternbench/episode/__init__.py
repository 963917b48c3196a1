"""What a pattern works with: a model and tools, both metered and held to a budget."""
