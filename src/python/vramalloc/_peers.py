"""Peer access for frameworks that turn it on with a call that does not reach our memory."""

from vramalloc._errors import UNSUPPORTED, Error
from vramalloc._native import call

_in_use: list[int] = []


def _enable(device: int, peer: int) -> None:
    try:
        call("vram_enable_peer_access", device, peer)
    except Error as error:
        if error.status != UNSUPPORTED:
            raise


def join(device: int) -> None:
    """Connects `device` with those that have joined before, as far as the hardware can."""
    if device in _in_use:
        return
    # First, so that of two threads that join at once, at least one sees the other.
    _in_use.append(device)
    try:
        for other in set(_in_use) - {device}:
            _enable(device, other)
            _enable(other, device)
    except BaseException:
        _in_use.remove(device)
        raise
