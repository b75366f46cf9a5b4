"""The deep policies of Nowak and Bertin. They train with torch, and decide without it."""
