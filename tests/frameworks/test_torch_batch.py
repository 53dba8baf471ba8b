"""find_max_batch on a real training step."""

import pytest
import torch
import vramalloc
from rig.forked import forked


def trainer(device):
    layers = [torch.nn.Linear(256, 256, device=device) for _ in range(4)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        model(torch.empty(batch, 512, 256, device=device)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@pytest.mark.parametrize("is_enabled", [True, False])
@forked(sim="capacity:1GiB,bytes:off")
def test_the_answer_trains_and_the_next_does_not(is_enabled):
    if is_enabled:
        vramalloc.torch.enable()
    step, tried = trainer("cuda"), []
    batch = vramalloc.find_max_batch(lambda size: (tried.append(size), step(size)))
    assert len(tried) <= (10 if is_enabled else 20)
    for _ in range(3):
        step(batch)
    with pytest.raises(torch.OutOfMemoryError):
        step(batch + 1)


@forked(sim="capacity:1GiB/512MiB,bytes:off")
def test_unequal_devices_get_unequal_maxima():
    vramalloc.torch.enable()
    steps = [trainer(f"cuda:{device}") for device in (0, 1)]
    plan = vramalloc.find_max_batch(lambda batch, device: steps[device](batch), devices=[0, 1])
    assert 1.9 < plan.maxima[0] / plan.maxima[1] < 2.3
    for device, share in plan.split(sum(plan.maxima.values())).items():
        steps[device](share)
