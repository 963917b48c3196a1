"""Results for people: the table in the terminal, charts and `summary.json`."""
