"""Embree through its C interface.

The `embreex` wheel supplies the library. Its Python wrapper traces one ray at a time under the
GIL, so the kernels call the 16-ray entry point themselves.
"""

import ctypes
import weakref
from functools import cache
from typing import Any

import numpy as np
from embreex import rtcore
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from kitti_carla_ros.embedded.jit import Array, kernel
from kitti_carla_ros.embedded.world.mesh import UV

# Rows of an RTCRayHit16, then two of our own in the same aligned block.
ORIGIN, DIRECTION, FAR, MASK, NORMAL, GROUP, ARGUMENTS, VALID = 0, 4, 8, 9, 12, 18, 30, 31
LANES = 16

_ROBUST, _TRIANGLES, _INDICES, _VERTICES, _UINT3, _FLOAT3 = 4, 0, 0, 1, 0x5003, 0x9003
_POINTER, _UINT, _SIZE = ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t
_SIGNATURES: dict[str, list[Any]] = {
    "rtcNewDevice": [ctypes.c_char_p],
    "rtcNewScene": [_POINTER],
    "rtcSetSceneFlags": [_POINTER, _UINT],
    "rtcNewGeometry": [_POINTER, _UINT],
    "rtcSetNewGeometryBuffer": [_POINTER, _UINT, _UINT, _UINT, _SIZE, _SIZE],
    "rtcCommitGeometry": [_POINTER],
    "rtcAttachGeometryByID": [_POINTER, _POINTER, _UINT],
    "rtcReleaseGeometry": [_POINTER],
    "rtcCommitScene": [_POINTER],
    "rtcReleaseScene": [_POINTER],
}

_library = ctypes.CDLL(rtcore.__file__)
for _name, _arguments in _SIGNATURES.items():
    getattr(_library, _name).argtypes = _arguments
    getattr(_library, _name).restype = _POINTER

# Kernels take this address as an argument: as a constant it would be stale in their disk cache.
INTERSECT = ctypes.cast(_library.rtcIntersect16, _POINTER).value or 0


@cache
def _device() -> int:
    # One build thread gives the same tree every time, and so the same winner among equal hits.
    return int(_library.rtcNewDevice(b"threads=1"))


class Scene:
    """A mesh ready for rays. A hit reports the small whole number in the `group` column."""

    def __init__(self, mesh: Array, group: int) -> None:
        self.handle: int = _library.rtcNewScene(_device())
        weakref.finalize(self, _library.rtcReleaseScene, self.handle)
        _library.rtcSetSceneFlags(self.handle, _ROBUST)
        groups = mesh[:, group].astype(int)
        for number in np.unique(groups):
            vertices = np.ascontiguousarray(mesh[groups == number, :UV])
            indices = np.arange(3 * len(vertices), dtype=np.uint32)
            geometry = _library.rtcNewGeometry(_device(), _TRIANGLES)
            for kind, form, data in (_VERTICES, _FLOAT3, vertices), (_INDICES, _UINT3, indices):
                buffer = _library.rtcSetNewGeometryBuffer(
                    geometry, kind, 0, form, 12, data.size // 3
                )
                ctypes.memmove(buffer, data.ctypes.data, data.nbytes)
            _library.rtcCommitGeometry(geometry)
            _library.rtcAttachGeometryByID(self.handle, geometry, int(number))
            _library.rtcReleaseGeometry(geometry)
        _library.rtcCommitScene(self.handle)


def new_packet() -> Array:
    """Room for 16 rays and their hits, one field a row, aligned as Embree demands."""
    block = np.zeros(33 * LANES, np.float32)
    start = -block.ctypes.data % 64 // 4
    packet = block[start : start + 32 * LANES].reshape(32, LANES)
    words = packet.view(np.int32)
    words[MASK] = -1
    words[ARGUMENTS, :2] = (1 << 16, -1)  # Coherent rays, every feature.
    return packet


def _call(_typing: Any, *_arguments: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        function = ir.FunctionType(ir.VoidType(), [pointer] * 4).as_pointer()
        address, *arguments = (builder.extract_value(values[0], i) for i in range(5))
        pointers = [builder.inttoptr(value, pointer) for value in arguments]
        builder.call(builder.inttoptr(address, function), pointers)

    return types.void(types.StarArgTuple.from_types([types.int64] * 5)), generate


_call_address = intrinsic(_call)


@kernel
def trace(intersect: int, scene: int, packet: Array, words: Array) -> None:
    """Shorten each valid ray to its nearest hit. `words` is the packet seen as int32."""
    for lane in range(LANES):
        words[GROUP, lane] = -1
    base = np.int64(packet.ctypes.data)
    _call_address(intersect, base + 64 * VALID, scene, base, base + 64 * ARGUMENTS)
