import hypothesis
import pytest
import torch

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # tests run side by side


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def ptl(tmp_path):
    return tmp_path / "model.ptl"
