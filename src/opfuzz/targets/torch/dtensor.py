"""The names that DTensor programs use, beside those of plain tensors. Scripts copy them."""

import os
import sys
from functools import cache
from typing import Any

import torch
import torch._dynamo  # DTensor imports it on first use, which each rank would wait seconds for
from torch.distributed.tensor import (  # noqa: F401
    DeviceMesh,
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    full,
)


def join(rank: int, processes: int, folder: str) -> None:
    """The ranks meet through a file, and then talk over the loopback interface only."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = torch.distributed.FileStore(os.path.join(folder, "store"), processes)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=processes)


def mesh_of(grid: list[Any]) -> Any:
    ranks = torch.tensor(grid)
    return cached_mesh(tuple(ranks.shape), tuple(ranks.flatten().tolist()))


@cache
def cached_mesh(shape: tuple[int, ...], ranks: tuple[int, ...]) -> Any:
    return DeviceMesh("cpu", torch.tensor(ranks).reshape(shape))


def plus_rank(values: Any) -> Any:
    return torch.tensor(values) + torch.distributed.get_rank()


def split_sides(x: Any) -> list[Any]:
    """For each mesh axis the side that it splits, or None where it replicates."""
    return [None if p.is_replicate() else p.dim if p.is_shard() else str(p) for p in x.placements]
