"""Answer people's questions with a pattern: `agent()`, `ask` and `serve`."""
