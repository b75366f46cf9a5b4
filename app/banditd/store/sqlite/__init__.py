"""The default store: one SQLite file, and blobs as files beside it."""
