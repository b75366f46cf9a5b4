"""`banditd import --events`: from a table of what people did to calls of /events/batch."""
