"""Messages between epconform and a worker: a JSON header, then the bytes of the tensors.

This module is sent to the worker, so it needs only numpy and runs on any Python that onnxruntime does.
"""

from __future__ import annotations

import json
import struct
from typing import IO, Any, NamedTuple

import numpy as np

_LENGTHS = struct.Struct("<QQ")
# Ends the worker's output for one step, so that each step gets its own log.
END_OF_STEP = b"\n\x1eend of step\n"


class Raw(NamedTuple):
    """A tensor of a type that numpy lacks, as ONNX lays it out."""

    element_type: int
    shape: list[int]
    content: bytes


def pack_value(value: Any, chunks: list[bytes]) -> Any:
    """Describes a tensor, a sequence or None, and appends its bytes to `chunks`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":
            return {"strings": value.ravel().tolist(), "shape": value.shape}
        chunks.append(value.tobytes())
        return [value.dtype.str, value.shape, len(chunks[-1])]
    if isinstance(value, Raw):
        chunks.append(value.content)
        return [value.element_type, value.shape, len(value.content)]
    return None if value is None else {"sequence": [pack_value(item, chunks) for item in value]}


def unpack_value(description: Any, body: IO[bytes]) -> Any:
    if isinstance(description, list):
        dtype, shape, length = description
        if isinstance(dtype, int):
            return Raw(dtype, shape, body.read(length))
        return np.ndarray(shape, dtype, body.read(length))
    if description is None:
        return None
    if "strings" in description:
        return np.array(description["strings"], object).reshape(description["shape"])
    return [unpack_value(item, body) for item in description["sequence"]]


def frame(header: dict[str, Any], chunks: list[bytes]) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join([_LENGTHS.pack(len(text), sum(map(len, chunks))), text, *chunks])


def read_frame(stream: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    """Raises EOFError if the other side is gone."""
    header, body = _LENGTHS.unpack(_read(stream, _LENGTHS.size))
    return json.loads(_read(stream, header)), _read(stream, body)


def _read(stream: IO[bytes], length: int) -> bytes:
    content = stream.read(length)
    if len(content) < length:
        raise EOFError
    return content
