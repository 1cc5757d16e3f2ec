import os
from pathlib import Path

import pytest

# Read when JAX starts, here and in the commands that tests run.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
import jax

jax.devices()
del os.environ["JAX_NUM_CPU_DEVICES"]  # Commands get one device unless their test asks for more.


@pytest.fixture(scope="session")
def shared():
    """Real inputs under `data/` and other programs' answers under `reference/`."""
    if not (folder := os.environ.get("LAMDA_REFERENCE_DIR")):
        pytest.skip("LAMDA_REFERENCE_DIR is not set")
    return Path(folder)
