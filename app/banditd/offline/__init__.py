"""What the commands do outside the server: replay, evaluation, and reading and writing logs.

Each folder is one job. `connection` and `policy_flags` stand beside them because several jobs use them.
"""
