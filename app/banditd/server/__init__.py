"""The processes of `banditd serve`, and the HTTP protocol that they speak."""
