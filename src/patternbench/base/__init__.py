"""What any layer may use: addresses, source files, sheets, threads and child processes."""
