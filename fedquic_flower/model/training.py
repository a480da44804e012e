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


def _batches(weights: np.ndarray, steps: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw each row as often as its weight says, to within one, in random order."""
    draws = steps * size
    reached = np.floor(
        np.cumsum(weights, dtype=np.float64) * (draws / weights.sum()) + rng.random()
    )
    counts = np.diff(np.r_[0, reached[:-1].clip(max=draws), draws]).astype(np.int64)
    return rng.permutation(np.repeat(np.arange(len(weights), dtype=np.int32), counts)).reshape(
        steps, size
    )


def fit(
    network: Network,
    lessons: Lessons,
    *,
    steps: int,
    rate: float,
    batch_size: int,
    rng: np.random.Generator,
    offsets: np.ndarray | None = None,
) -> Network:
    """Minimise the cross-entropy to the lessons' shares, at a rate that falls to zero.

    `offsets` (heads x outputs) are added to the logits while training, and not kept.
    """
    # Batches this small only lose by threads, and one thread gives the same sums everywhere.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    parameters = [torch.tensor(array, requires_grad=True) for array in vars(network).values()]
    means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
    counters = [torch.zeros(()) for _ in parameters]
    inputs, targets = torch.from_numpy(lessons.inputs), torch.from_numpy(lessons.targets)
    blind = torch.from_numpy(lessons.blind[:, None])
    shift = None if offsets is None else torch.tensor(offsets[:, None], dtype=torch.float32)
    for step, rows in enumerate(
        torch.from_numpy(_batches(lessons.weights, steps, batch_size, rng))
    ):
        heads = logits(parameters, inputs.index_select(0, rows))
        heads = heads if shift is None else heads + shift
        chosen = torch.where(blind.index_select(0, rows), heads[-1], heads[0])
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
                lr=rate * (1 - step / steps),
                weight_decay=_WEIGHT_DECAY,
                eps=1e-8,
                maximize=False,
            )
    torch.set_flush_denormal(False)
    return Network(*(parameter.detach().numpy() for parameter in parameters))
