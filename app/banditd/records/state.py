"""Learned state as bytes: arrays in safetensors, the rest in JSON, one format version over both."""

import hashlib
import json
import zlib
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy

from banditd.records.errors import Damaged, NewerFormat
from banditd.records.migrations import upgraded_state

FORMAT = 4
_CHECKSUM_BYTES = 4

State = dict[str, Any]


class Stateful:
    """An object that lists the names under which what it has learned is stored.

    Those names are the file format. To rename an attribute, leave its stored name and map it in `attributes`. To
    change what is stored, raise `FORMAT` and add a step to `migrations`.

    A value may be an array, a generator, another `Stateful`, JSON, or a list or dict of arrays.
    """

    serving: ClassVar[tuple[str, ...]] = ()
    """What deciding reads."""
    training: ClassVar[tuple[str, ...]] = ()
    """What only further learning needs."""
    attributes: ClassVar[dict[str, str]] = {}
    """The attribute behind each stored name, where the two differ."""

    def state(self, *, full: bool) -> State:
        """The arrays are shared, not copied: pack them before learning goes on."""
        names = self.serving + self.training if full else self.serving
        return {name: _export(getattr(self, self.attributes.get(name, name)), full) for name in names}

    def restore(self, state: State) -> None:
        for name, saved in state.items():
            present = getattr(self, attribute := self.attributes.get(name, name))
            if isinstance(present, Stateful):
                present.restore(saved)
            elif isinstance(present, np.random.Generator):
                present.bit_generator.state = saved
            elif _holds(present, Stateful):
                for part, saved_part in zip(present, saved, strict=True):
                    part.restore(saved_part)
            else:
                setattr(self, attribute, saved)


def _holds(value: object, kinds: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kinds)


def _export(value: Any, full: bool) -> Any:
    if isinstance(value, Stateful):
        return value.state(full=full)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if _holds(value, Stateful):
        return [part.state(full=full) for part in value]
    return value


def arrays_in(state: Any) -> list[np.ndarray]:
    if isinstance(state, np.ndarray):
        return [state]
    parts = state.values() if isinstance(state, dict) else state if _holds(state, np.ndarray | dict) else ()
    return [array for part in parts for array in arrays_in(part)]


def is_finite(state: State) -> bool:
    return all(np.isfinite(array).all() for array in arrays_in(state) if array.dtype.kind == "f")


def pack(state: State) -> bytes:
    """A safetensors file, then its CRC-32.

    The tensor `json` holds all that is not an array. In it, an array is an object whose one key is the
    text of the tensor `marker`.
    """
    marker = "$array"
    document, tensors = _split(state, marker)
    # Users' JSON, such as arm features, may hold any key, but not a hash of itself.
    if document.count(f'"{marker}"') > len(tensors):
        marker = f"$array{hashlib.sha256(document.encode()).hexdigest()}"
        document, tensors = _split(state, marker)
    for name, text in (("json", document), ("marker", marker)):
        tensors[name] = np.frombuffer(text.encode(), np.uint8)
    packed = safetensors.numpy.save(tensors)
    return packed + zlib.crc32(packed).to_bytes(_CHECKSUM_BYTES)


def _split(state: State, marker: str) -> tuple[str, dict[str, np.ndarray]]:
    tensors: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> State:
        name = str(len(tensors))
        # safetensors writes memory as it lies, which would scramble a transposed array.
        tensors[name] = np.require(array, requirements="C")
        return {marker: name}

    return json.dumps({"format": FORMAT, "state": state}, default=set_aside, allow_nan=False), tensors


def is_whole(data: bytes) -> bool:
    packed, checksum = memoryview(data)[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    return bool(packed) and zlib.crc32(packed) == int.from_bytes(checksum)


def unpack(data: bytes, what: str) -> State:
    if not is_whole(data):
        raise Damaged(f"{what} is damaged: its checksum does not match.")
    tensors = safetensors.numpy.load(data[:-_CHECKSUM_BYTES])
    text, marker = tensors["json"].tobytes(), tensors["marker"].tobytes().decode()
    document = json.loads(text, object_hook=lambda node: tensors[node[marker]] if marker in node else node)
    if document["format"] > FORMAT:
        raise NewerFormat(what, document["format"], FORMAT)
    return upgraded_state(document["state"], document["format"], FORMAT)
