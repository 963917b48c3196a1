"""Where an episode runs: in a worker process here, or on a Ray node."""
