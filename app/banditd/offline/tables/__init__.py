"""Reads the tables that people save: CSV, TSV, Parquet and JSON lines, gzipped or not."""
