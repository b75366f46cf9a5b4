"""How fast the service is, and what it uses."""
