"""The few calls that the package makes of the CUDA driver itself."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache

from vramalloc._errors import Error, OutOfMemoryError

_SONAME = "libcuda.so.1"
_OUT_OF_MEMORY = 2


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_SONAME)
    except OSError as error:
        raise Error(f"there is no CUDA driver: {error}", "VRAM_ERROR_NO_DRIVER") from None


def call(name: str, *arguments: object) -> None:
    """Arguments wider than an int must be ctypes values."""
    result = getattr(_library(), name)(*arguments)
    if result != 0:
        text = c_char_p()
        _library().cuGetErrorName(result, byref(text))
        message = f"{name} failed with {text.value.decode() if text.value else result}"
        raise (OutOfMemoryError if result == _OUT_OF_MEMORY else Error)(message)


@cache
def _library_if_loaded() -> ctypes.CDLL:
    return ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)


def current_device() -> int | None:
    """The device of this thread's current context, if it has one. Starts nothing."""
    try:
        driver = _library_if_loaded()
    except OSError:
        return None
    device = c_int()
    return device.value if driver.cuCtxGetDevice(byref(device)) == 0 else None


def is_capturing(stream: int) -> bool:
    """False for the legacy stream, which cannot capture, and where CUDA is unusable."""
    status = c_int()
    if stream in (0, 1):
        return False
    return _library().cuStreamIsCapturing(c_void_p(stream), byref(status)) == 0 and bool(status)


@contextmanager
def using(device: int) -> Iterator[None]:
    """Makes a context of `device` current: the one that vram_alloc_unordered would choose."""
    if current_device() == device:
        yield
        return
    handle, context = c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(handle), device)
    call("cuDevicePrimaryCtxRetain", byref(context), handle)
    try:
        call("cuCtxPushCurrent_v2", context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent_v2", byref(context))
    finally:
        call("cuDevicePrimaryCtxRelease_v2", handle)


def synchronize(device: int) -> None:
    with using(device):
        call("cuCtxSynchronize")
