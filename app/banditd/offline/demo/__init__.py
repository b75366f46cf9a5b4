"""The traffic of `banditd demo`: two scenarios, the loop that plays one against a server, and a row of products."""
