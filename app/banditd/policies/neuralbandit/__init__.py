"""The neural committees of Allesiardo, Féraud and Bouneffouf (2014)."""
