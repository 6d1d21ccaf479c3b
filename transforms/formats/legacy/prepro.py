"""`prepro.npy`, which holds the older brain records' size and statistics as a pickled dict.

Nothing that the pickle names is ever imported or called: its calls are only noted, and then read as data.
"""

import io
import pickle
import pickletools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Shape, triple
from voxelbeam.transforms.formats.scan import check_download, decoding

PREPRO = "prepro.npy"
_MOST_BYTES = 1 << 16
_KIND = "a saved dict with size {h, w, d, c} and norm {mean, std}"
_NAMES = {"numpy.array", "numpy.dtype", "numpy.ndarray", "_codecs.encode"} | {
    f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")
}


@dataclass(frozen=True)
class Prepro:
    shape: Shape
    """D, H, W, which the file calls d, w, h."""
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def read(cls, file: storage.Entry) -> Self:
        with storage.open(file) as stream:
            data = stream.read(_MOST_BYTES)
        check_download(file.path, data[:64])
        with decoding(file.path, _KIND):
            match _saved_object(data):
                case {
                    "size": {"h": int(h), "w": int(w), "d": int(d), "c": int(channels)},
                    "norm": {"mean": list(means), "std": list(stds)},
                } if min(h, w, d, channels) > 0 and len(means) == len(stds) == channels:
                    mean, std = tuple(map(float, means)), tuple(map(float, stds))
                case _:
                    raise ValueError("it holds something else")
        if not (min(std) > 0 and np.isfinite([*mean, *std]).all()):
            cause = f"Its statistics are not usable: mean {mean}, std {std}."
            raise BadFile(file.path, cause, "Build from the scans, as these records hold no valid voxels.")
        return cls(triple((d, w, h)), mean, std)

    def encode(self) -> bytes:
        """A file for `np.load(path, allow_pickle=True).item()`, under any NumPy."""
        d, w, h = self.shape
        content = {
            "size": {"h": h, "w": w, "d": d, "c": len(self.mean)},
            "norm": {"mean": np.array([[[self.mean]]]), "std": np.array([[[self.std]]])},
        }
        stream = io.BytesIO()
        npy.write_array_header_1_0(stream, {"descr": "|O", "fortran_order": False, "shape": ()})
        _PortablePickler(stream, protocol=2).dump(np.array(content))
        return stream.getvalue()


class _PortablePickler(pickle.Pickler):
    """`np.save` under NumPy 2 would name `numpy._core`, which an older script's NumPy lacks."""

    def reducer_override(self, value: object) -> Any:
        return (np.array, (value.tolist(),)) if isinstance(value, np.ndarray) else NotImplemented


class _Call:
    """A call that a pickle asks for, with the state that it would give the result."""

    __match_args__ = ("name", "arguments", "state")
    name: str
    state: object = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Call]:
        if f"{module}.{name}" not in _NAMES:
            raise ValueError(f"its pickle names {module}.{name}, which is not run")
        return type(name, (_Call,), {"name": name})


def _saved_object(data: bytes) -> object:
    if not data.startswith(npy.MAGIC_PREFIX + b"\x01"):
        raise ValueError("it does not begin as a .npy file does")
    pickled = data[10 + int.from_bytes(data[8:10], "little") :]
    # The unpickler takes memory for any length or index that it is told, so check those first.
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(pickled):
            raise ValueError("its pickle is garbled")
    return _plain(_InertUnpickler(io.BytesIO(pickled), encoding="latin-1").load())


def _plain(value: object, depth: int = 0) -> object:
    """What the noted calls stand for, with each array as a flat list."""
    match value:
        case dict() if depth < 2:
            return {key: _plain(item, depth + 1) for key, item in value.items()}
        case _Call("array", [content]) | _Call("_reconstruct", _, [*_, [content]]) if type(content) is dict:
            return _plain(content, depth)
        case _Call("array", [[[[list(numbers)]]]]):
            return numbers
        case _Call("_reconstruct", _, [*_, dtype, _, raw]):
            return _numbers(dtype, raw)
        case _Call("scalar", [dtype, raw]):
            return _numbers(dtype, raw)[0]
    return value


def _numbers(dtype: object, raw: object) -> list[object]:
    match raw:  # Early protocols spell bytes as text.
        case _Call("encode", [str(text), _]) | str(text):
            raw = text.encode("latin-1")
    match dtype, raw:
        case _Call("dtype", ["i4" | "i8" | "f4" | "f8" as code, *_], [_, "<" | ">" as order, *_]), bytes(
            data
        ):
            return list(np.frombuffer(data, order + code).tolist())
    raise ValueError("it holds an array of another type than numbers")
