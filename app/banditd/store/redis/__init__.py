"""The store for several machines: Redis or Valkey, alone, under Sentinel or as a cluster."""
