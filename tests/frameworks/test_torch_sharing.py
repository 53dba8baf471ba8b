"""Tensors sent through torch.multiprocessing."""

from pathlib import Path

import pytest
import torch
import vramalloc
from torch_support import MiB, block, on_adapter, pattern


def receive(connection):
    vramalloc.torch.enable(fallback=False)
    tensor, view = connection.recv()
    connection.send(torch.equal(tensor.cpu(), pattern(40 * MiB)))
    connection.send(torch.equal(view.cpu(), pattern(40 * MiB)[1000:2000]))
    tensor[:100].copy_(pattern(100, 1))
    torch.cuda.synchronize()
    connection.send("written")
    connection.recv()
    connection.send(torch.equal(tensor[100:].cpu(), pattern(40 * MiB)[100:]))
    del tensor, view
    connection.send("released")
    connection.recv()


def start(target):
    """Forks before CUDA starts, which spares the child an import of PyTorch."""
    context = torch.multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=target, args=[theirs], daemon=True)
    child.start()
    theirs.close()
    return child, ours


@pytest.mark.parametrize("backend", ["vmm", "malloc"])
@on_adapter("capacity:128MiB")
def test_a_sent_tensor_is_shared_and_lives_until_both_are_done(backend):
    vramalloc.configure(backend=backend)
    child, connection = start(receive)
    tensor = pattern(40 * MiB).cuda()
    connection.send((tensor, tensor[1000:2000]))
    assert [connection.recv() for _ in range(3)] == [True, True, "written"]
    assert torch.equal(tensor[:100].cpu(), pattern(100, 1))

    del tensor
    pattern(40 * MiB, 2).cuda()
    with pytest.raises(torch.OutOfMemoryError):
        block(120 * MiB)
    connection.send("read it again")
    assert [connection.recv(), connection.recv()] == [True, "released"]
    block(120 * MiB)
    connection.send("stop")
    child.join()
    assert child.exitcode == 0


def open_sockets():
    return sum(each.is_socket() for each in Path("/proc/self/fd").iterdir())


def read_many(connection):
    before = open_sockets()
    tensors = connection.recv()
    connection.send([each.cpu().tolist() for each in tensors])
    connection.send(open_sockets() - before)


@on_adapter()
def test_many_small_tensors_are_sent_and_keep_no_socket_open():
    child, connection = start(read_many)
    tensors = [pattern(size, size).cuda() for size in range(50)]
    connection.send(tensors)
    assert connection.recv() == [pattern(size, size).tolist() for size in range(50)]
    assert connection.recv() == 0
    child.join()
    assert child.exitcode == 0


@on_adapter()
def test_loader_workers_fork_from_a_process_that_holds_tensors():
    kept = pattern(MiB).cuda()
    loader = torch.utils.data.DataLoader(range(8), batch_size=4, num_workers=2)
    assert [batch.cuda().cpu().tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert torch.equal(kept.cpu(), pattern(MiB))
