"""Brings a store from formats 1 and 2 to format 3. Processes of those releases then fail at every write."""
