"""The decider's side: answers decisions from memory, and logs them and their feedback."""
