import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np

from dotmo.data.lazy_arrays import LazyArrays, spill_array


def test_spill_array_concurrent_first_calls_keep_every_array(monkeypatch):
    @cache
    def create_directory_slowly():
        time.sleep(0.05)
        return TemporaryDirectory(dir=".")

    monkeypatch.setattr("dotmo.data.lazy_arrays._get_temporary_directory", create_directory_slowly)
    arrays = [np.full((3, 4), value, np.float32) for value in range(4)]
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(spill_array, arrays))
    assert len({path.parent for path in paths}) == 1
    np.testing.assert_array_equal(list(LazyArrays(paths)), arrays)
