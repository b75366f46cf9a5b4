"""How well the policies decide, and how well the estimators estimate."""
