"""Traffic as it might also have been: varied, drifted, or like no service at all."""

from dataclasses import replace

import numpy as np

from fedquic_flower.traffic.packets import NO_LABEL, SECOND, Packets

_SMALLEST, _LARGEST = 54, 1514


class Variation:
    """Thins, crops and resizes a part of a link's flows, and turns a few the wrong way round."""

    def __init__(
        self, starts: np.ndarray, durations: np.ndarray, part: float, rng: np.random.Generator
    ) -> None:
        thinned, cropped, resized = rng.random((3, len(starts))) < part
        self._kept = np.where(thinned, rng.uniform(0.3, 1, len(starts)), 1)
        self._begins = starts + (cropped * rng.uniform(0, 0.7) * durations).astype(np.int64)
        self._small_shift, self._full_shift = (
            (resized * rng.normal(0, spread, len(starts))).astype(np.int32) for spread in (6, 40)
        )
        # Where a capture shows no handshake, a flow's direction is a guess, and sometimes wrong.
        self._turned = rng.random(len(starts)) < part / 8
        self._rng = rng

    def __call__(self, packets: Packets) -> Packets:
        lucky = self._rng.random(len(packets), np.float32) < self._kept[packets.flow]
        packets = packets[lucky & (packets.time >= self._begins[packets.flow])]
        full = packets.length >= 1200
        shift = np.where(full, self._full_shift[packets.flow], self._small_shift[packets.flow])
        direction = packets.direction ^ self._turned[packets.flow]
        return replace(
            packets, length=(packets.length + shift).clip(_SMALLEST), direction=direction
        )


def moved_to_quic(length: np.ndarray) -> np.ndarray:
    """Return the frame lengths that TCP packets of these lengths would have as QUIC packets.

    Full packets become 1,350-byte datagrams over IPv6. Acknowledgements, which TCP sends as bare
    headers, gain a frame and an authentication tag. The rest trade TLS's framing for QUIC's.
    """
    return np.select([length >= 1200, length <= 90], [1412, length + 26], length + 10).astype(
        length.dtype
    )


def strange_flows(flows: int, rng: np.random.Generator) -> Packets:
    """Return flows with random sizes, rates and directions, that stand for no service."""
    made = []
    for flow in range(flows):
        seconds = rng.uniform(3, 12)
        count = int(seconds * np.exp(rng.uniform(np.log(3), np.log(600))))
        gaps = rng.gamma(np.exp(rng.uniform(np.log(0.05), np.log(50))), 1, count) + 1e-9
        modes = rng.integers(1, 7)
        mode = rng.choice(modes, count, p=rng.dirichlet(np.ones(modes)))
        centre = np.exp(rng.uniform(np.log(_SMALLEST), np.log(_LARGEST * 1.3), modes))
        spread = rng.choice([0, 0.02, 0.1, 0.4], modes)
        length = centre[mode] * np.exp(spread[mode] * rng.standard_normal(count))
        upward = rng.random(count) < rng.choice([0, 0.5, 1], modes)[mode]
        made.append(
            Packets(
                (np.cumsum(gaps) / gaps.sum() * seconds * SECOND).astype(np.int64),
                length.clip(_SMALLEST, _LARGEST).astype(np.int32),
                upward.astype(np.int8),
                np.full(count, flow),
                np.full(count, NO_LABEL, np.int16),
            )
        )
    return Packets.join(made)
