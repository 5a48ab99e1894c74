"""Two processes against one. The checks share a launch, which is the slow part."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from steadfit import InputError
from steadfit.sharpness import SAM, Batch, Sharpness
from tests.sharpness.kit import (
    VARIANTS,
    assert_same,
    batches,
    closures_for,
    flat,
    network,
    rows,
    sgd,
    stateful_network,
)
from tests.sharpness.two_processes import fork, needs_linux, run_module


def assert_replicas_equal(model):
    both = [flat(model), flat(model)]
    dist.all_gather(both, flat(model))
    assert_same(*both)


def local_ascent_is_one_micro_batch_per_process(rank):
    for settings in map(VARIANTS.get, ["sam", "bisam-asam", "gsam", "looksam"]):
        shared = sgd(DistributedDataParallel(network()), settings)
        alone = sgd(network(), settings, scope="micro_batch")
        for seed in range(4):
            parts = batches(*rows(seed=seed), 8)
            own = parts[rank]
            shared.step(*closures_for(shared.model, own.inputs, own.targets, settings))
            alone.minimize(*parts)
        assert_same(flat(shared.model), flat(alone.model), 1e-9)
        assert_replicas_equal(shared.model)


def uneven_micro_batches_equal_one_process(rank):
    for settings in map(VARIANTS.get, ["sam", "bisam-esam", "m-gsam", "m-looksam"]):
        scope = "global" if settings.scope == "process" else settings.scope
        for early in (False, True):
            shared = sgd(DistributedDataParallel(network()), settings, scope=scope)
            alone = sgd(network(), settings, scope=scope)
            for seed in range(3):
                parts = batches(*rows(22, seed), 5)
                own = parts[:3] if rank else parts[3:]
                if early:
                    own = [replace(part, first=shared.first_pass(part.inputs)) for part in own]
                shared.minimize(*own)
                alone.minimize(*parts)
            assert_same(flat(shared.model), flat(alone.model), 1e-9)


def only_the_last_second_pass_is_averaged(rank):
    model, messages = DistributedDataParallel(stateful_network()), []

    def count(_state, bucket):
        messages.append(bucket.index())
        future = dist.all_reduce(bucket.buffer().div_(2), async_op=True).get_future()
        return future.then(lambda done: done.value()[0])

    model.register_comm_hook(None, count)
    opt = sgd(model, Sharpness())
    for seed in range(3):
        opt.minimize(*batches(*rows(seed=seed + 9 * rank), 4))
    assert messages == [0, 0, 0]
    assert model.module[1].num_batches_tracked == 12
    assert_replicas_equal(model)


def an_overflow_in_one_process_skips_the_step_in_both(rank):
    for scope in ("process", "micro_batch", "global"):
        model = DistributedDataParallel(network(dtype=torch.float32))
        opt, scaler = sgd(model, Sharpness(scope=scope)), torch.amp.GradScaler("cpu", init_scale=8)
        x, y = rows(seed=rank, dtype=torch.float32)
        bad = x.clone()
        bad[0] = torch.nan if rank else 0
        assert opt.minimize(*batches(bad, y), scaler=scaler).skipped
        assert scaler.get_scale() == 4
        assert not opt.minimize(*batches(x, y), scaler=scaler).skipped
        assert_replicas_equal(model)


def unused_and_sparse_gradients_keep_their_form(rank):
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Embedding(5, 4, sparse=True), nn.Linear(4, 3))
    inner.unused = nn.Parameter(torch.ones(2))
    opt = sgd(
        DistributedDataParallel(inner, find_unused_parameters=True), Sharpness(scope="global")
    )
    opt.minimize(Batch(torch.tensor([rank, 3]), torch.tensor([0, 2])))
    assert inner.unused.grad is None
    assert inner[0].weight.grad.is_sparse
    assert_replicas_equal(inner)


def sharding_is_refused(_rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = network()
    with pytest.raises(InputError, match="sharded 'ZeroRedundancyOptimizer'"):
        SAM(ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam), model)
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    with pytest.raises(InputError, match="sharded 'DTensor'"):
        sgd(model, Sharpness())


CHECKS = [
    local_ascent_is_one_micro_batch_per_process,
    uneven_micro_batches_equal_one_process,
    only_the_last_second_pass_is_averaged,
    an_overflow_in_one_process_skips_the_step_in_both,
    unused_and_sparse_gradients_keep_their_form,
    sharding_is_refused,
]


@needs_linux
def test_two_processes(tmp_path):
    passed = run_module("tests.sharpness.test_distributed", tmp_path)
    assert passed >= {check.__name__ for check in CHECKS}


if __name__ == "__main__":
    sgd(network(), Sharpness())  # The first optimiser imports much of torch; do that only once.
    fork(*CHECKS)
