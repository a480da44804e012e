"""Training the network with Adam, in torch."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy, linear
from torch.optim.adam import adam

from fedquic_flower.model.lessons import Lessons
from fedquic_flower.model.network import Network

_WEIGHT_DECAY = 0.05


def logits(parameters: list[torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
    """Return heads x rows x outputs, from a Network's arrays in their order."""
    hidden_weight, hidden_bias, output_weight, output_bias = parameters
    hidden = linear(inputs, hidden_weight.T, hidden_bias).relu()
    return hidden @ output_weight + output_bias[:, None]


def fit(
    network: Network, lessons: Lessons, batches: np.ndarray, rate: float, masks: np.ndarray
) -> Network:
    """Minimise the cross-entropy to the lessons' shares, at a rate that falls to zero.

    `batches` has the row numbers for each step. Steps take turns at the dropout `masks`.
    """
    # Batches this small only lose by threads, and one thread gives the same sums everywhere.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    parameters = [torch.tensor(array, requires_grad=True) for array in vars(network).values()]
    means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
    counters = [torch.zeros(()) for _ in parameters]
    inputs, targets = torch.from_numpy(lessons.inputs), torch.from_numpy(lessons.targets)
    dropout = torch.from_numpy(masks)
    blind = torch.from_numpy(lessons.blind[:, None])
    for step, rows in enumerate(torch.from_numpy(batches)):
        of_links, batch = blind.index_select(0, rows), inputs.index_select(0, rows)
        heads = logits(parameters, batch.mul_(dropout[step % len(masks)]))
        chosen = torch.where(of_links, heads[-1], heads[0])
        loss = cross_entropy(chosen, targets.index_select(0, rows))
        gradients = list(torch.autograd.grad(loss, parameters))
        # torch.optim.Adam runs this same function, but first imports the compiler, for seconds.
        with torch.no_grad():
            adam(
                *(parameters, [g.contiguous() for g in gradients], means, squares, [], counters),
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate * (1 - step / len(batches)),
                weight_decay=_WEIGHT_DECAY,
                eps=1e-8,
                maximize=False,
            )
    torch.set_flush_denormal(False)
    return Network(*(parameter.detach().numpy() for parameter in parameters))
