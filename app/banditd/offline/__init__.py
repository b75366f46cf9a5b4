"""What the commands do away from the server: replay, evaluation, and reading and writing logs."""
