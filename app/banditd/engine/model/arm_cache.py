"""Arms recur request after request, so a model encodes each one's features once."""

from itertools import pairwise

import numpy as np

from banditd.engine.deciding.descriptions import Description
from banditd.features.encoder import Encoder
from banditd.features.flatten import Features
from banditd.features.rows import Rows, starts_of
from banditd.features.signals import SIGNAL_KEYS
from banditd.features.tokens import packed_tokens

_MOST_BYTES = 16 << 20
_SIGNALS = Features(SIGNAL_KEYS, [0.0] * len(SIGNAL_KEYS))


class ArmCache:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._known_features, self._size = encoder, 0, 0
        self._encoded: dict[str, tuple[bytes, bytes, bytes]] = {}  # By digest: its indices, values and tokens.
        self._latest: tuple[list[Description], tuple[Rows, bytearray]] | None = None

    def encode(self, arms: list[Description], signals: np.ndarray | None = None) -> tuple[Rows, bytearray]:
        """Their rows, and their `packed_tokens`. Later calls may get the same objects, so leave them as they are."""
        if self._size > _MOST_BYTES or self._known_features != len(self._encoder.kinds):
            self._encoded, self._known_features, self._size, self._latest = {}, len(self._encoder.kinds), 0, None
        if signals is not None:
            return self._joined(arms, signals)
        if (latest := self._latest) is None or latest[0] != arms:
            latest = self._latest = arms, self._joined(arms)
        return latest[1]

    def _joined(self, arms: list[Description], signals: np.ndarray | None = None) -> tuple[Rows, bytearray]:
        encoded = self._encoded
        if new := {arm.digest: arm.features for arm in arms if arm.digest not in encoded}:
            rows = self._encoder.encode(list(new.values()))
            for (digest, features), (start, end) in zip(new.items(), pairwise(rows.starts.tolist()), strict=True):
                tokens = bytes(packed_tokens([features]))
                encoded[digest] = rows.columns[start:end].tobytes(), rows.values[start:end].tobytes(), tokens
                self._size += len(tokens) + 256
        parts = [encoded[arm.digest] for arm in arms]
        if signals is not None:
            indices, tokens = self._encoder.encode([_SIGNALS]).columns.tobytes(), bytes(packed_tokens([_SIGNALS]))
            each = zip(parts, signals.astype(np.float32), strict=True)
            parts = [(part[0] + indices, part[1] + own.tobytes(), part[2] + tokens) for part, own in each]
        columns, values, packed = zip(*parts, strict=True)
        starts, join = starts_of(list(map(len, columns))) // 4, bytearray().join
        rows = Rows(starts, np.frombuffer(join(columns), np.int32), np.frombuffer(join(values), np.float32))
        return rows, join(packed)
