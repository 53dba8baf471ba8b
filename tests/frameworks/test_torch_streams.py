"""Streams and devices. The judge fails any test that reuses memory too early."""

import ctypes
import random
import threading

import pytest
import torch
import vramalloc
from rig import simulator
from torch_support import MiB, block, on_adapter, overlap, pattern, use

BACKENDS = pytest.mark.parametrize("backend", ["vmm", "malloc", "async"])


@on_adapter()
def test_a_warm_tensor_costs_the_allocator_no_driver_call():
    address = block(4 * MiB).data_ptr()
    names = (
        "cuEventRecord",
        "cuCtxRecordEvent",
        "cuStreamIsCapturing",
        "cuStreamGetId",
        "cuMemMap",
    )
    before = [simulator.calls(name) for name in names]
    assert {block(4 * MiB).data_ptr() for _ in range(100)} == {address}
    assert [simulator.calls(name) for name in names] == before


def use_on_two_streams_then_reuse(is_recorded):
    side = torch.cuda.Stream()
    tensor = use(block(8 * MiB), side)
    if is_recorded:
        tensor.record_stream(side)
    address = tensor.data_ptr()
    del tensor
    return address, use(block(8 * MiB))


@on_adapter()
def test_record_stream_delays_reuse():
    address, other = use_on_two_streams_then_reuse(is_recorded=True)
    assert not overlap(address, 8 * MiB, other)
    assert torch.cuda.memory_stats()["active_bytes.all.current"] == 16 * MiB
    torch.cuda.synchronize()
    assert block(8 * MiB).data_ptr() == address


@on_adapter(findings=["race"])
def test_the_judge_sees_a_missing_record_stream():
    address, other = use_on_two_streams_then_reuse(is_recorded=False)
    assert other.data_ptr() == address


@pytest.mark.parametrize("is_pausable", [False, True])
@on_adapter("capacity:64MiB")
def test_a_block_changes_streams_only_once_every_stream_has_passed_its_free(is_pausable):
    """A program may free first and have the allocating stream wait later."""
    side, third = torch.cuda.Stream(), torch.cuda.Stream()
    with vramalloc.tag("shards", pausable=is_pausable):
        address = use(block(48 * MiB), side).data_ptr()
        with torch.cuda.stream(third):
            assert overlap(address, 48 * MiB, use(block(48 * MiB)))
    torch.cuda.synchronize()


@on_adapter("capacity:64MiB")
def test_tensors_may_outlive_an_external_stream():
    runtime, handle = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
    torch.cuda.init()
    assert runtime.cudaStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        assert len({use(block(40 * MiB)).data_ptr() for _ in range(5)}) == 1
        tensor = use(block(40 * MiB))
    assert runtime.cudaStreamDestroy(handle) == 0
    del tensor
    assert torch.cuda.memory_allocated() == 0
    use(block(40 * MiB))


@BACKENDS
@on_adapter("capacity:96MiB,lag:40")
def test_threads_and_streams_near_the_limit(backend):
    vramalloc.configure(backend=backend)
    streams, finished = [torch.cuda.Stream() for _ in range(4)], []

    def work(seed):
        chance, live = random.Random(seed), []
        for _ in range(300):
            home, guest = chance.sample(streams, 2)
            with torch.cuda.stream(home):
                live.append(use(block(chance.choice([700, 300_000, 3 * MiB, 5 * MiB]))))
            if chance.random() < 0.4:
                guest.wait_stream(home)
                use(live[-1], guest).record_stream(guest)
            if len(live) > 2:
                live.pop(chance.randrange(3))
            simulator.library().vramsim_tick(ctypes.c_uint64(1))
        finished.append(seed)

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 3
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 0


def copy_there_and_back(backend):
    vramalloc.configure(backend=backend)
    there = pattern(5 * MiB).to("cuda:0").to("cuda:1")
    assert torch.equal(there.cpu(), pattern(5 * MiB))
    assert torch.equal(there[7:].to("cuda:0").cpu(), pattern(5 * MiB)[7:])


@BACKENDS
@on_adapter("devices:2")
def test_copies_between_peers(backend):
    copy_there_and_back(backend)
    with torch.cuda.device(0):
        use(block(30 * MiB, "cuda:1"))


@BACKENDS
@on_adapter("devices:2,peers:off")
def test_copies_between_devices_that_are_not_peers(backend):
    copy_there_and_back(backend)
