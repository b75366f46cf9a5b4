"""Where everything is kept. `protocols` says what a store does, and `sqlite` and `redis` do it."""
