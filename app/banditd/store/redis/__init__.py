"""The store for several machines: Redis or Valkey, alone or as a cluster."""
