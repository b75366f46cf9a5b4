"""What units did, and the recommendations that follow from it."""
