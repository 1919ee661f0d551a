import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets and RPN outputs, which is not part of the repository."""
    folder = os.environ.get("FRCNN_TEST_DATA")
    if not folder:
        pytest.skip("FRCNN_TEST_DATA is not set")
    return Path(folder).resolve()
