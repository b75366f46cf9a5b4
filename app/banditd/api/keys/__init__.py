"""Who may call: a key, the file that lists keys, and the set in force."""
