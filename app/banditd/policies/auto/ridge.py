import numpy as np


def ridge_prediction(ridge: dict[str, np.ndarray], inputs: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """Models of formats 1 to 3 may hold a ridge regression for each arm, which decides until they next learn.

    Returns [2, n, k]: the scaled rewards, and a bonus for contexts that are new to an arm, both times its weight.
    """
    x, rows = np.column_stack([np.ones(len(inputs)), inputs]), np.arange(len(arms))[:, None]
    rewards = (x @ ridge["weights"].T).clip(0, 1)
    novelty = np.sqrt(((x @ ridge["covariance"]) * x).sum(axis=2).clip(0)).T
    return np.asarray(ridge["share"] * np.array([rewards, ridge["bonus"] * novelty])[:, rows, arms])
