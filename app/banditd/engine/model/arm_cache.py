"""Arms recur request after request, so a model encodes each one's features once."""

from itertools import pairwise

import numpy as np

from banditd.engine.deciding.descriptions import Description
from banditd.features.encoder import Encoder
from banditd.features.rows import Rows, starts_of
from banditd.features.tokens import packed_tokens

_MOST_BYTES = 16 << 20


class ArmCache:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._known_features, self._size = encoder, 0, 0
        self._encoded: dict[str, tuple[bytes, bytes, bytes]] = {}  # By digest: its indices, values and tokens.
        self._latest: tuple[list[Description], tuple[Rows, bytearray]] | None = None

    def encode(self, arms: list[Description]) -> tuple[Rows, bytearray]:
        """Their rows, and their `packed_tokens`. Later calls may get the same objects, so leave them as they are."""
        if self._size > _MOST_BYTES or self._known_features != len(self._encoder.kinds):
            self._encoded, self._known_features, self._size, self._latest = {}, len(self._encoder.kinds), 0, None
        if (latest := self._latest) is None or latest[0] != arms:
            latest = self._latest = arms, self._joined(arms)
        return latest[1]

    def _joined(self, arms: list[Description]) -> tuple[Rows, bytearray]:
        encoded = self._encoded
        if new := {arm.digest: arm.features for arm in arms if arm.digest not in encoded}:
            rows = self._encoder.encode(list(new.values()))
            for (digest, features), (start, end) in zip(new.items(), pairwise(rows.starts.tolist()), strict=True):
                tokens = bytes(packed_tokens([features]))
                encoded[digest] = rows.columns[start:end].tobytes(), rows.values[start:end].tobytes(), tokens
                self._size += len(tokens) + 256
        columns, values, packed = zip(*[encoded[arm.digest] for arm in arms], strict=True)
        starts, join = starts_of(list(map(len, columns))) // 4, bytearray().join
        rows = Rows(starts, np.frombuffer(join(columns), np.int32), np.frombuffer(join(values), np.float32))
        return rows, join(packed)
