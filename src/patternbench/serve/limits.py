"""All that callers can make the server hold."""

REQUEST_BYTES = 64 * 1024
CONNECTIONS = 256
# Messages that wait for their turn, besides those being answered.
WAITING = 32
CONTEXTS = 100
# The earlier turns of a context that its pattern is given.
TURNS = 20
FINISHED_TASKS = 1000
