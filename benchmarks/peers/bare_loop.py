"""Federated averaging with no framework: a PyTorch loop on each core. Start it with torchrun."""

import sys

import numpy as np
import torch
import torch.distributed as dist

from benchmarks.peers.workload import Workload


def main(workload: Workload) -> None:
    rank, cores, rng = dist.get_rank(), dist.get_world_size(), np.random.default_rng(0)
    model = workload.model()
    live = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    shared = [tensor.clone() for tensor in live]
    for _ in range(workload.rounds):
        totals = [torch.zeros_like(tensor) for tensor in live]
        for client in rng.choice(workload.clients, workload.sampled, replace=False)[rank::cores]:
            torch._foreach_copy_(live, shared)
            workload.train(model, int(client))
            torch._foreach_add_(totals, live, alpha=1 / workload.sampled)
        flat = torch.cat([total.flatten() for total in totals])
        dist.all_reduce(flat)
        for tensor, values in zip(shared, flat.split([t.numel() for t in shared]), strict=True):
            tensor.copy_(values.view(tensor.shape))
        torch._foreach_copy_(live, shared)
        correct = torch.tensor(workload.correct(model, rank, cores))
        dist.all_reduce(correct)
        if rank == 0:
            workload.record(int(correct) / len(workload.tensors("test")[1]))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for folder in sys.argv[1:]:
        main(Workload(folder))
    dist.destroy_process_group()
