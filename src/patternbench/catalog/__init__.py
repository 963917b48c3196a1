"""Find patterns and suites by name or path."""
