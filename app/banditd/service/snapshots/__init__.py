"""Models in the store: checkpoints to recover from, and saved models to roll back to."""
