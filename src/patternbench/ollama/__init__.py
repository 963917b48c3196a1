"""Finding or starting an Ollama server, getting models onto it, and talking to it."""
