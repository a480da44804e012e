import pytest
from make_models import size_model


@pytest.fixture
def model(tmp_path):
    return size_model(tmp_path / "model.safetensors")
