"""Trains a transformer on batches of varying length, which fragments PyTorch's own allocator.

python train_transformer.py [--allocator pytorch]
torchrun --nproc-per-node 2 train_transformer.py --backend gloo
"""

import argparse
import os
import random

import torch
import vramalloc.torch
from torch import nn

VOCABULARY, WIDTH, LAYERS, BATCH = 16384, 512, 4, 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allocator", choices=["vramalloc", "pytorch"], default="vramalloc")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--backend", default="nccl", help="of torch.distributed, under torchrun")
    return parser.parse_args()


def make_model() -> nn.Module:
    layers = [
        nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True) for _ in range(LAYERS)
    ]
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))


def train(model: nn.Module, steps: int, rank: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(rank)
    for _ in range(steps):
        tokens = torch.randint(VOCABULARY, (BATCH, lengths.randint(64, 512))).cuda()
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    options = parse_arguments()
    if options.allocator == "vramalloc":
        vramalloc.torch.enable()  # the one line

    rank = int(os.environ.get("RANK", "0"))
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    with torch.device("cuda"):
        model = make_model()
    if "RANK" in os.environ:
        torch.distributed.init_process_group(options.backend)
        model = nn.parallel.DistributedDataParallel(model)
    train(model, options.steps, rank)
    print(
        f"rank {rank}: {options.steps} steps on {torch.cuda.get_allocator_backend()}, "
        f"at most {torch.cuda.max_memory_allocated() >> 20} MiB allocated "
        f"and {torch.cuda.max_memory_reserved() >> 20} MiB reserved"
    )
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
