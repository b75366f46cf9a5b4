"""From JSON contexts to the vectors that policies read."""
