"""A self-hosted contextual-bandit decision service.

The public interface is the HTTP API and the `banditd` command. Every subpackage is internal.
"""
