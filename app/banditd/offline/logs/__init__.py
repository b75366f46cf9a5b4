"""Logs of joined outcomes as files: JSON lines, Parquet, DSJSON and tables."""
