import numpy as np

from banditd.features.encoder import NUMBER, Encoder
from banditd.features.jit import kernel
from banditd.features.rows import Rows, starts_of
from banditd.features.scales import INTERVALS
from banditd.features.views import DenseView, View


class SmoothView(DenseView):
    """The dense view, and after each number's column one for each of `bins` quantile bins.

    A bin's column says how far through that bin the value is, from 0 to 1, less its mean. A linear
    function of these columns is any piecewise-linear function of the number. A vector's elements get no bins.
    """

    def __init__(self, encoder: Encoder, max_width: int, bins: int) -> None:
        View.__init__(self, encoder, max_width, 1 + bins)
        self._bins = bins
        self.bins_short_vectors = False
        """As the first release did. A model that it trained has weights for those columns."""

    def _lay_out(self) -> np.ndarray:
        is_binned = self.encoder.kinds == NUMBER
        if not self.bins_short_vectors:
            is_binned &= np.array([int not in map(type, key[-2:]) for key in self.encoder.vocabulary.keys], np.bool_)
        return starts_of(1 + self._bins * is_binned)

    def __call__(self, rows: Rows) -> np.ndarray:  # float32 [rows, width]
        dense, encoder = super().__call__(rows), self.encoder
        if self._bins:
            _add_bins(*rows, encoder.scale_of, encoder.scales.quantiles, self._bins, self._first, dense)
        return dense


@kernel
def _add_bins(
    starts: np.ndarray,
    indices: np.ndarray,
    raw: np.ndarray,
    scale_of: np.ndarray,
    quantiles: np.ndarray,
    bins: int,
    first: np.ndarray,
    dense: np.ndarray,
) -> None:
    f = np.float32
    edges = quantiles[:, :: INTERVALS // bins].copy()
    bins, width = edges.shape[1] - 1, dense.shape[1]
    # A bin between two equal quantiles holds no values, and its column stays 0.
    slope, mean = np.zeros((len(edges), bins), f), np.zeros((len(edges), bins), f)
    for scale in range(len(edges)):
        for bin in range(bins):
            span = edges[scale, bin + 1] - edges[scale, bin]
            if span > 1e-30:
                slope[scale, bin], mean[scale, bin] = 1 / span, 1 - (bin + 0.5) / bins
    for row in range(len(dense)):
        for at in range(starts[row], starts[row + 1]):
            index = indices[at]
            if index < 0 or first[index + 1] - first[index] == 1:
                continue
            scale, value, column = scale_of[index], raw[at], first[index] + 1
            if column + bins <= width:
                out, low, slopes, means = dense[row, column : column + bins], edges[scale], slope[scale], mean[scale]
                for bin in range(bins):
                    out[bin] += min(max((value - low[bin]) * slopes[bin], f(0)), f(1)) - means[bin]
