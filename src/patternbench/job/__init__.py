"""A job: the settings, with their suites and patterns loaded and their servers connected."""
