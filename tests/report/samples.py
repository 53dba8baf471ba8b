"""Small files in each of the formats that the command reads, with known answers."""

MIB = 1 << 20
GIB = 1 << 30
BASE = 0x7F0000000000


def frames(function, line=10, file="/home/me/project/model.py"):
    return [
        {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"},
        {"filename": "/env/site-packages/torch/nn/functional.py", "line": 5, "name": "linear"},
        {"filename": file, "line": line, "name": function},
        {"filename": "/home/me/project/train.py", "line": 3, "name": "<module>"},
    ]


def entry(action, offset, size, function=None, **more):
    made = {"action": action, "addr": BASE + offset, "size": size, "stream": 0, **more}
    return made | ({"frames": frames(function)} if function else {})


def segment(offset, blocks, **more):
    """Each block is a size, and the function that holds it or None."""
    listed = [
        {"size": size, "requested_size": size, "state": "inactive", "frames": []}
        | ({"state": "active_allocated", "frames": frames(function)} if function else {})
        for size, function in blocks
    ]
    total = sum(size for size, _ in blocks)
    return {"device": 0, "address": BASE + offset, "total_size": total, "blocks": listed, **more}


def torch_snapshot():
    """Peaks at 100 + 20 + 64 + 32 MiB, of which 120 MiB are older than the history."""
    history = [
        entry("segment_alloc", GIB, 128 * MIB),
        entry("alloc", GIB, 64 * MIB, "forward"),
        entry("free_requested", GIB, 64 * MIB),
        entry("alloc", GIB + 64 * MIB, 32 * MIB, "loss"),
        entry("free_completed", GIB, 64 * MIB),
        entry("free_completed", 100 * MIB, 20 * MIB, "where_it_was_freed"),
        entry("alloc", GIB, 8 * MIB, "forward"),
        entry("free_completed", GIB, 8 * MIB),
        entry("snapshot", 0, 0),
    ]
    for number, event in enumerate(history):
        event["time_us"] = 1_700_000_000_000_000 + 1000 * number
    segments = [
        segment(0, [(100 * MIB, "weights"), (20 * MIB, None)], segment_pool_id=(0, 0)),
        segment(GIB, [(64 * MIB, None), (32 * MIB, "loss"), (32 * MIB, None)]),
    ]
    return {"segments": segments, "device_traces": [history, []]}


def crashed_snapshot(request):
    """Holds 1 GiB with every other 64 MiB idle, and was refused `request` with 10 MiB free."""
    segments = [segment(i * 128 * MIB, [(64 * MIB, "keep"), (64 * MIB, None)]) for i in range(8)]
    failure = {"action": "oom", "size": request, "device_free": 10 * MIB, "frames": frames("big")}
    return {"segments": segments, "device_traces": [[failure]]}


def memory_event(time, offset, change, live, **args):
    args = {"Device Type": 1, "Device Id": 0, "Addr": BASE + offset, "Bytes": change} | args
    args |= {"Total Allocated": live, "Total Reserved": 64 * MIB}
    return {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": time, "args": args}


def span(category, name, time, duration, thread=1):
    event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread}
    return event | {"ts": time, "dur": duration}


def torch_profile():
    """Peaks at 10 + 4 + 2 MiB, of which 10 MiB are older than the profile. Out of time order."""
    events = [
        memory_event(40.5, 0, -4 * MIB, 12 * MIB),
        memory_event(10.5, 0, 4 * MIB, 14 * MIB),
        memory_event(11, 0, GIB, GIB, **{"Device Type": 0, "Device Id": -1}),
        memory_event(30, 8 * MIB, 2 * MIB, 16 * MIB),
        memory_event(50, 32 * MIB, -MIB, 11 * MIB),
        span("user_annotation", "ProfilerStep#1", 1, 99),
        span("gpu_user_annotation", "ProfilerStep#1", 2, 99, thread=7),
        span("python_function", "net/model.py(12): forward", 5, 10),
        span("python_function", "torch/nn/functional.py(5): linear", 6, 8),
        span("cpu_op", "aten::empty", 29.5, 1),
        span("cpu_op", "aten::matmul", 29, 5),
        span("cpu_op", "aten::on_another_thread", 0, 99, thread=2),
    ]
    device = {"id": 0, "totalGlobalMem": 8 * GIB}
    return {"deviceProperties": [device], "traceEvents": events, "distributedInfo": {"rank": 3}}


# Peaks at 1000 + 4096 + 8192 bytes, 0.75 s after it begins.
RMM_LOG = """Thread,Time,Action,Pointer,Size,Stream
7,23:59:59.500000,allocate,0x7f0000001000,4096,0
7,23:59:59.600000,allocate,(nil),0,0
8,00:00:00.250000,allocate,0x7f0000002000,8192,0x2
8,00:00:00.300000,free,0x7f0000000000,1000,0x2
7,00:00:00.400000,allocate failure,0x0,1048576,0
7,00:00:00.500000,deallocate,0x7f0000001000,4096,0
7,00:00:00.600000,free,(nil),0,0
"""
