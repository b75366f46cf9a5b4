"""A Bayesian linear regression for each arm, with the conjugate normal-inverse-gamma prior.

reward = inputs · β + noise,   noise ~ N(0, σ²),   β | σ² ~ N(mean, σ² covariance),   σ² ~ IG(shape, scale)
"""

import numpy as np
import scipy.linalg

from banditd.features.rows import grown
from banditd.policies.base import Prediction
from banditd.policies.linear.posterior_kernels import predict_diagonal, predict_exact, update
from banditd.records.state import State, Stateful

REFACTORISE_EVERY = 1024
"""Outcomes of an arm between two inversions of its precision, which clear the rounding of rank-one updates."""
_LARGEST_REWARD = 1e100  # Squares of rewards are summed, and must stay finite.


class LinearPosterior(Stateful):
    """Starts with one arm and no inputs. `reset_arm` adds arms, and wider inputs add columns.

    The prior is β | σ² ~ N(0, σ² / prior_precision) and σ² ~ IG(prior_shape, prior_scale). With `diagonal`,
    the mean and the noise stay exact but predictions take the weights as independent, each with the inverse
    of its own precision as variance; deciders then need no matrix.
    """

    serving = ("mean", "covariance", "independent_variance", "noise_shape", "noise_scale")
    training = ("precision", "moment", "unchecked")

    def __init__(
        self, prior_precision: float = 1.0, prior_shape: float = 1.5, prior_scale: float = 1.5, diagonal: bool = False
    ) -> None:
        self._prior_precision, self._prior_shape, self._prior_scale = prior_precision, prior_shape, prior_scale
        self._diagonal = diagonal
        self._start(arms=1, width=0)

    @staticmethod
    def memory_bound(arms: int, width: int) -> int:
        return 8 * (arms + 1) * (2 * width * width + 3 * width + 3)

    @property
    def width(self) -> int:
        return int(self.mean.shape[1])

    def state(self, *, full: bool) -> State:
        state = super().state(full=full)
        if self._diagonal and not full:
            del state["covariance"]
        return state

    def predict(self, inputs: np.ndarray, arms: np.ndarray) -> Prediction:
        """For inputs [n, d] and arm rows [n, k]. A column never learned from counts with its prior."""
        known, arms = self._fitted(inputs), self._rows(arms)
        if self._diagonal:
            mean, variance = predict_diagonal(known, arms, self.mean, self.independent_variance)
        else:
            mean, variance = predict_exact(known, arms, self.mean, self.covariance)
        if inputs.shape[1] > self.width:
            unknown = np.square(inputs[:, self.width :], dtype=np.float64)
            variance += unknown.sum(axis=1, keepdims=True) / self._prior_precision
        return Prediction(mean, variance)

    def draw(self, prediction: Prediction, arms: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """[n, count, k] draws of inputs · β, whose marginal over σ² is Student's t.

        Every entry is independent, so arms that share a arm row, as new ones do, do not move together.
        """
        shape = self.noise_shape[arms]
        spread = np.sqrt(prediction.variance * self.noise_scale[arms] / shape)
        noise = rng.standard_t(2 * shape[:, None], (len(arms), count, arms.shape[1]))
        draws: np.ndarray = prediction.mean[:, None] + spread[:, None] * noise
        return draws

    def largest_eigenvalue(self, row: int) -> float:
        """Of the arm's covariance, in units of σ²: the variance along its least known direction."""
        spectrum = self.independent_variance[row] if self._diagonal else np.linalg.eigvalsh(self.covariance[row])
        return float(spectrum.max()) if self.width else 1 / self._prior_precision

    def reset_arm(self, row: int) -> None:
        for name, prior in self._prior(1, self.width).items():
            array = grown(getattr(self, name), row + 1, fill=prior)
            array[row] = prior[0]
            setattr(self, name, array)

    def learn(self, inputs: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        """One rank-one update for each of inputs [n, d], arm rows [n] and rewards [n]."""
        self._widen(inputs.shape[1])
        update(
            self._fitted(inputs),
            self._rows(arms),
            _bounded(rewards),
            self.mean,
            self.covariance,
            self.independent_variance,
            self.precision,
            self.moment,
            self.noise_shape,
            self.noise_scale,
            self.unchecked,
        )
        for row in np.flatnonzero(self.unchecked >= REFACTORISE_EVERY):
            self._refactorise(int(row))

    def rebuild(self, inputs: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        """Forget everything, then take in these outcomes at once. Arms that have none return to the prior."""
        arms, rewards = self._rows(arms), _bounded(rewards)
        self._start(len(self.mean), inputs.shape[1])
        for row in np.unique(arms):
            own = arms == row
            design, earned = inputs[own].astype(np.float64), rewards[own]
            self.precision[row] += design.T @ design
            self.moment[row] = earned @ design
            self._refactorise(int(row))
            mean = self.mean[row]
            residuals = earned - design @ mean
            self.noise_shape[row] += len(earned) / 2
            # Equal to (y'y - mean' precision mean) / 2, but a sum of squares, which rounding cannot make negative.
            self.noise_scale[row] += (residuals @ residuals + self._prior_precision * (mean @ mean)) / 2

    def _prior(self, arms: int, width: int) -> dict[str, np.ndarray]:
        identity = np.tile(np.eye(width), (arms, 1, 1))
        return {
            "mean": np.zeros((arms, width)),
            "covariance": identity / self._prior_precision,
            "independent_variance": np.full((arms, width), 1 / self._prior_precision),
            "precision": identity * self._prior_precision,
            "moment": np.zeros((arms, width)),
            "noise_shape": np.full(arms, self._prior_shape, np.float64),
            "noise_scale": np.full(arms, self._prior_scale, np.float64),
            "unchecked": np.zeros(arms, np.int64),
        }

    def _start(self, arms: int, width: int) -> None:
        prior = self._prior(arms, width)
        self.mean = prior["mean"]  # [arms, inputs]
        self.covariance = prior["covariance"]  # [arms, inputs, inputs]
        self.independent_variance = prior["independent_variance"]  # [arms, inputs]: 1 / the precision's diagonal
        self.precision = prior["precision"]  # [arms, inputs, inputs]: X'X + the prior's
        self.moment = prior["moment"]  # [arms, inputs]: X'y
        self.noise_shape = prior["noise_shape"]  # [arms]
        self.noise_scale = prior["noise_scale"]  # [arms]
        self.unchecked = prior["unchecked"]  # [arms]: outcomes since the last inversion

    def _widen(self, width: int) -> None:
        """A new input was 0 in every earlier outcome, so its exact posterior is its prior."""
        if width <= self.width:
            return
        for name, widened in self._prior(len(self.mean), width).items():
            learned = getattr(self, name)
            widened[tuple(map(slice, learned.shape))] = learned
            setattr(self, name, widened)

    def _refactorise(self, row: int) -> None:
        precision = self.precision[row]
        try:
            factor = scipy.linalg.cho_factor(precision, check_finite=False)
            covariance = scipy.linalg.cho_solve(factor, np.eye(self.width), check_finite=False)
        except np.linalg.LinAlgError:
            # Large collinear inputs can round the prior away. Directions lost in that rounding count as known.
            values, vectors = np.linalg.eigh(precision)
            floor = max(self._prior_precision, values[-1] * self.width * np.finfo(np.float64).eps)
            covariance = (vectors / np.maximum(values, floor)) @ vectors.T
        self.covariance[row] = (covariance + covariance.T) / 2
        self.independent_variance[row] = 1 / precision.diagonal()
        self.mean[row] = self.covariance[row] @ self.moment[row]
        self.unchecked[row] = 0

    def _fitted(self, inputs: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(grown(inputs[:, : self.width], self.width, axis=1), np.float64)

    def _rows(self, arms: np.ndarray) -> np.ndarray:
        """The kernels check no index."""
        if arms.size and not 0 <= arms.min() <= arms.max() < len(self.mean):
            raise IndexError(f"The posterior has {len(self.mean)} arm rows. Call reset_arm for a new one first.")
        return np.ascontiguousarray(arms, np.int32)


def _bounded(rewards: np.ndarray) -> np.ndarray:
    bounded: np.ndarray = np.clip(np.asarray(rewards, np.float64), -_LARGEST_REWARD, _LARGEST_REWARD)
    return bounded
