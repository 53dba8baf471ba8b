"""Part of the GPU check: the installed CuPy on vramalloc. Exits with 77 if there is none."""

import sys
import tempfile
from typing import Any

try:
    import cupy
except ImportError as error:
    print(f"CuPy cannot be imported: {error}")
    sys.exit(77)

import vramalloc.cupy

MIB = 1 << 20


def require(is_true: object, otherwise: str) -> None:
    if not is_true:
        sys.exit(otherwise)


def filled(size: int, value: int, stream: Any) -> Any:
    array = cupy.empty(size, "u1")
    array.data.memset_async(value, size, stream)
    return array


def holds(array: Any, value: int) -> bool:
    on_host = array.get()
    cupy.cuda.get_current_stream().synchronize()
    return bool((on_host == value).all())


def streams_take_turns_under_a_limit() -> None:
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    for turn in range(1, 21):
        with streams[turn % 2] as stream:
            array = filled(160 * MIB, turn, stream)
            require(turn % 5 or holds(array, turn), f"turn {turn} read another stream's bytes")
            del array
    try:
        cupy.empty(512 * MIB, "u1")
    except cupy.cuda.memory.OutOfMemoryError:
        return
    sys.exit("an array larger than the limit was allocated")


def a_graph_keeps_its_temporary() -> None:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        result = filled(MIB, 0, stream)
        stream.begin_capture()
        temporary = filled(32 * MIB, 7, stream)
        result.data.copy_from_device_async(temporary.data, MIB, stream)
        del temporary
        graph = stream.end_capture()
        later = filled(32 * MIB, 9, stream)
        graph.launch(stream)
        require(holds(result, 7), "the graph's result is wrong")
        require(holds(later, 9), "the graph wrote over a later array")


def a_loaded_file_is_taken_without_a_copy() -> None:
    data = bytes(range(251)) * 40_000
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        buffer = vramalloc.load_file(file.name, staging_bytes=len(data) // 10)
    array = cupy.asarray(buffer)
    require(array.data.ptr == buffer.ptr, "CuPy copied the loaded file")
    require(array.get().tobytes() == data, "the loaded file has other bytes")


def check_memory() -> None:
    vramalloc.configure(limit=256 * MIB)
    vramalloc.cupy.enable()
    streams_take_turns_under_a_limit()
    a_graph_keeps_its_temporary()
    a_loaded_file_is_taken_without_a_copy()


def main() -> None:
    check_memory()
    require(int((cupy.arange(1000) * 2).sum()) == 999_000, "a kernel's result is wrong")
    print(f"CuPy {cupy.__version__}: streams, a graph, a loaded file and kernels")


if __name__ == "__main__":
    main()
