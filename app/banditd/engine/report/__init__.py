"""Which arm wins, for whom and why: sums kept as outcomes arrive, and the answers drawn from them."""
