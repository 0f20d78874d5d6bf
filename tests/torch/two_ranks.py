"""One of two ranks, which tries each way of sharing out samples and prints what it got as JSON."""

import json
import sys
from itertools import islice

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from rlds_dataset_mod.torch import MixtureSampler, RLDSDataset, StepDataset


def places(batches):
    return [place for batch in batches for place in batch["steps"]["action"][:, 0, :2].int().tolist()]


def in_step(batches):
    """As a training loop does, which would hang if one rank had a batch more."""
    for batch in batches:
        torch.distributed.all_reduce(torch.ones(1))
        yield batch


def main(folder):
    accelerator, found = Accelerator(cpu=True), {}
    options = {"keys": "action", "horizon": 1}
    dataset = StepDataset(folder, n_workers=1, **options)

    sampler = DistributedSampler(dataset)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        found[f"sampler {epoch}"] = places(in_step(DataLoader(dataset, 3, sampler=sampler)))
    found["prepared"] = places(in_step(accelerator.prepare(DataLoader(dataset, 3, shuffle=True))))

    def stateful():
        return StatefulDataLoader(dataset, 3, sampler=StatefulDistributedSampler(dataset), num_workers=1)

    found["stateful"], stopped, resumed = places(stateful()), stateful(), stateful()
    begun = places(islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    found["resumed"] = begun + places(resumed)

    mixture = MixtureSampler([dataset], stop=36)
    found["mixture"] = places(in_step(DataLoader(mixture.dataset, 3, sampler=mixture)))
    found["prepared mixture"] = places(accelerator.prepare(DataLoader(mixture.dataset, 3, sampler=mixture)))

    stream = RLDSDataset(folder, shuffle_queue_size=8, **options)
    found["plain stream"] = places(DataLoader(stream, 3))
    for dispatches in (True, False):
        accelerator.dataloader_config = DataLoaderConfiguration(dispatch_batches=dispatches)
        for workers in (0, 2):
            loader = accelerator.prepare(DataLoader(stream, 3, num_workers=workers))
            found[f"prepared stream {dispatches} {workers}"] = places(in_step(loader))
    print(json.dumps(found))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
