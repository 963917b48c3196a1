"""A user's own agent as an arm, unedited: a LangChain Runnable, or any program."""
