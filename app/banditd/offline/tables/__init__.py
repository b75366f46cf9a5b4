"""Reads the tables that people save: CSV, TSV and Parquet, gzipped or not."""
