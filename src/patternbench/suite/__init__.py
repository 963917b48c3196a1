"""Tasks, and the tools and data that they need."""
