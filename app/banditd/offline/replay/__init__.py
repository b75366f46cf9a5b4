"""Plays a stream through a policy, in this process or against a server, and scores it."""
