import io
import random
from decimal import Decimal

import pytest

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.settings import ReadSettings
from fedquic_flower.traffic.tables import read_table


def times(cells):
    text = "time,length,direction\n" + "".join(f"{cell},100,1\n" for cell in cells)
    return read_table(io.BytesIO(text.encode()), ReadSettings.default(), "quic").packets.time


def test_plain_decimals_are_exact_whatever_their_number_of_digits():
    rng = random.Random(0)
    cells = [
        f"{rng.randrange(10 ** rng.randrange(10))}.{rng.randrange(10**9):09}"[
            : -rng.randint(0, 9) or None
        ]
        for _ in range(2000)
    ]
    cells = [cell.rstrip(".") for cell in cells]
    assert times(cells).tolist() == [int(Decimal(cell) * 10**9) for cell in cells]


@pytest.mark.parametrize("cell", ["1.2.3", "1.5x", "9" * 30, "9300000000"])
def test_one_odd_cell_among_plain_ones_is_refused(cell):
    with pytest.raises(FedQuicError, match="line 3"):
        times(["1.5", cell, "2.5"])
