import pytest


@pytest.fixture(autouse=True)
def _steps_alone(without_beam):
    """What these tests show lies in the steps, and not in how a runner calls them."""
