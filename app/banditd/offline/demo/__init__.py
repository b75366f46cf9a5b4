"""The traffic of `banditd demo`: two scenarios, and the loop that plays one against a server."""
