from pathlib import Path

import pytest

from fedquic_flower.offline import stay_offline

stay_offline()  # before any test imports Flower

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real traffic in ../shared/data, which is not part of the project")
    return SHARED_DATA
