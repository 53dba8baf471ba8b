"""The exceptions."""

OUT_OF_MEMORY = "VRAM_ERROR_OUT_OF_MEMORY"
INVALID_POINTER = "VRAM_ERROR_INVALID_POINTER"
UNSUPPORTED = "VRAM_ERROR_UNSUPPORTED"


class Error(RuntimeError):
    """A failed call. Its text is the cause, and `status` names the C API's status."""

    __module__ = "vramalloc"

    def __init__(self, message: str, status: str = "VRAM_ERROR_DRIVER") -> None:
        super().__init__(message)
        self.status = status


class OutOfMemoryError(Error):
    """A request did not fit on the device, or within the limit."""

    __module__ = "vramalloc"

    def __init__(self, message: str, status: str = OUT_OF_MEMORY) -> None:
        super().__init__(message, status)
