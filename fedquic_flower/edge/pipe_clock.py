"""Tells the packets' time on an idle pipe, so that windows close when the link goes quiet."""

from collections import deque

from fedquic_flower.edge.arrivals import Arrival
from fedquic_flower.features.clock import REORDER_ALLOWANCE, STEP_BACK
from fedquic_flower.traffic.capture.stream import IDLE_SECONDS
from fedquic_flower.traffic.packets import SECOND

# Without --immediate-mode, tcpdump hands over a block when it is full, or after this long.
_BLOCK_TIMEOUT = SECOND
_MARGIN = SECOND // 10
_POLL = round(IDLE_SECONDS * SECOND)
_PROMPT = _POLL + SECOND // 50  # a delivery that is later than this was held back
_SHORTEST_WAIT = SECOND // 500
_DELIVERIES = 32  # that are remembered, so that a drifting clock is followed


class PipeClock:
    """Learns how far the packets' clock is from ours, and how long the pipe holds packets back."""

    def __init__(self) -> None:
        self._offsets: deque[int] = deque(maxlen=_DELIVERIES)
        self._delays: deque[int] = deque(maxlen=_DELIVERIES)
        self._newest = self._delivered = 0
        self._was_idle = False

    def observe(self, arrival: Arrival) -> int | None:
        """Take each arrival in turn. For an idle one, return the time that may close windows."""
        # Whatever a read took beyond one poll was our own work, not the pipe's delay.
        polled = min(arrival.came, arrival.asked + _POLL)
        was_idle, self._was_idle = self._was_idle, not len(arrival.packets)
        if self._was_idle:
            return self._now(polled) if self._offsets else None
        oldest, newest = int(arrival.packets.time.min()), int(arrival.packets.time.max())
        if newest < self._newest - STEP_BACK:
            self._offsets.clear()
        references = [*self._offsets, *([0] if self._is_present(arrival.came - newest) else [])]
        if references:
            captured = oldest + min(references)
            # On a busy pipe, a packet shows the delay only if we were already waiting for it.
            if was_idle or arrival.asked + _SHORTEST_WAIT < captured <= polled:
                self._delays.append(polled - captured)
        self._newest = max(self._newest, newest) if self._offsets else newest
        self._offsets.append(arrival.came - newest)
        self._delivered = polled
        return None

    def lag(self, packet_time: int, wall_time: int) -> float:
        """Return the seconds that have passed since the packets' clock read `packet_time`."""
        offset = min(self._offsets, default=0)
        return (wall_time - packet_time - (0 if self._is_present(offset) else offset)) / SECOND

    @staticmethod
    def _is_present(offset: int) -> bool:
        """Whether packets are being captured now, by a clock like ours, and not replayed."""
        return abs(offset) < STEP_BACK

    def _now(self, wall_time: int) -> int:
        offset = min(self._offsets)
        now, worst = wall_time - offset, max(self._delays, default=0)
        # A capture is taken to come in blocks until it has shown twice that it does not.
        if worst <= _PROMPT and (len(self._delays) >= 2 or not self._is_present(offset)):
            return now
        hold = max(worst, _BLOCK_TIMEOUT) + _MARGIN
        complete = max(self._newest, now - hold)
        comes_in_blocks = worst <= _BLOCK_TIMEOUT + _PROMPT
        if comes_in_blocks and wall_time - self._delivered >= hold:  # the next block was empty
            complete = max(complete, self._delivered - offset + _BLOCK_TIMEOUT - _MARGIN)
        return min(now, complete + REORDER_ALLOWANCE)
