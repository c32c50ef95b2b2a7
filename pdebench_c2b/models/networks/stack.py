"""Train networks of one shape as a stack, with one call of each kernel for all of them."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state

from pdebench_c2b.models.networks.descent import Descent
from pdebench_c2b.models.networks.tensors import seeded, tensor
from pdebench_c2b.models.networks.trainer import batches, minimize


class _Member:
    """It has its own random numbers, so that its companions change nothing but its rounding."""

    def __init__(self, descent: Descent, device: str) -> None:
        self.descent = descent
        with seeded(descent.seed):
            self.network = descent.build().to(device)
            self.shuffler = torch.Generator().set_state(torch.get_rng_state())
        self.jitterer = (
            self.shuffler if device == "cpu" else torch.Generator(device).manual_seed(descent.seed)
        )

    @property
    def kind(self) -> Hashable:
        descent, shapes = self.descent, tuple(each.shape for each in self.network.parameters())
        return shapes, descent.inputs.shape, descent.targets.shape, descent.schedule, descent.jitter


def descend(descents: Sequence[Descent], device: str) -> list[nn.Module]:
    """The trained networks, on the CPU. The descents are those of one model on one mesh."""
    members = [_Member(each, device) for each in descents]
    stacks = defaultdict(list)
    for member in members:
        stacks[member.kind].append(member)
    for stack in stacks.values():
        _train(stack, device)
    return [member.network.cpu().eval() for member in members]


def _train(members: list[_Member], device: str) -> None:
    first, schedule = members[0].network, members[0].descent.schedule
    if len(members) == 1:  # mapping over a single network would only add overhead
        minimize(
            list(first.parameters()), _losses(members, lambda seen: first(seen[0])[None], device), schedule
        )
        return
    stacked = stack_module_state([member.network for member in members])[0]
    forward = functools.partial(torch.vmap(functools.partial(functional_call, first)), stacked)
    minimize(list(stacked.values()), _losses(members, forward, device), schedule, is_stack=True)
    for index, member in enumerate(members):
        member.network.load_state_dict({name: values[index] for name, values in stacked.items()})


def _losses(members: list[_Member], forward: Callable[[Tensor], Tensor], device: str) -> Iterator[Tensor]:
    """For each step, the sum of the members' mean losses. `forward` maps (member, sample, column)."""
    first = members[0].descent
    inputs = tensor(np.stack([member.descent.inputs for member in members]), device)
    targets = tensor(np.stack([member.descent.targets for member in members]), device)
    weights = None if first.weights is None else tensor(first.weights, device)
    samples = len(first.inputs)
    starts = samples * torch.arange(len(members))[:, None]
    orders = (batches(samples, first.schedule.batch, member.shuffler) for member in members)
    for picks in zip(*orders, strict=True):
        seen, wanted = inputs, targets
        if shuffled := [each for each in picks if isinstance(each, Tensor)]:
            rows = (torch.stack(shuffled) + starts).to(device)
            seen, wanted = (nn.functional.embedding(rows, each.flatten(0, 1)) for each in (inputs, targets))
        if first.jitter:
            noise = torch.empty_like(seen)
            for member, its_noise in zip(members, noise, strict=True):
                its_noise.normal_(generator=member.jitterer)
            seen = seen.add(noise, alpha=first.jitter)
        if weights is None:
            yield len(members) * nn.functional.mse_loss(forward(seen), wanted)
        else:
            yield len(members) * ((forward(seen) - wanted).square() * weights).mean()
