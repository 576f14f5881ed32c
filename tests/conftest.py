import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("CORT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CORT_TEST_DATA to the folder of public data sets")
    return Path(folder)
