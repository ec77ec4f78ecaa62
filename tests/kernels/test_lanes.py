import math

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dotmo.cpu.lanes import LANES, at_least, interleave, load, read_each, store, write


@numba.njit
def move(source, x, target, to):
    write(target, (0, 1, to), read_each(source, (0, 1, x), 2))


@given(st.integers(1, 40), st.integers(-20, 50), st.integers(0, 50))
def test_reads_repeat_a_rows_ends_and_writes_stay_in_the_row(width, x, to):
    source = np.arange(6 * width, dtype=np.float32).reshape(2, 3, width)
    target, expected = np.full((2, 2, 3, width), -1, np.float32)
    move(source, x, target, to)
    expected[:, 1, to : to + LANES] = source[:, 1, (x + np.arange(LANES)).clip(0, width - 1)][:, : max(width - to, 0)]
    np.testing.assert_array_equal(target, expected)


def test_arithmetic_is_numpys_in_float32():
    @numba.njit
    def work(pair, out):
        a, b = load(pair, (0, 0)), load(pair, (1, 0))
        store(out, (0, 0), (1 - a * 0.5, 2 / b + a, math.sqrt(abs(a)), max(a, b), min(a, 0)))
        store(out, (5, 0), interleave(a, b))
        return at_least(a, b)

    a, b = pair = np.random.default_rng(0).normal(size=(2, LANES)).astype(np.float32)
    b[0], out = a[0], np.empty((7, LANES), np.float32)
    bits = work(pair, out)
    expected = [1 - a / 2, 2 / b + a, abs(a) ** 0.5, np.maximum(a, b), a.clip(None, 0), *pair.T.reshape(2, -1)]
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-6)
    assert [bool(bits >> lane & 1) for lane in range(LANES)] == list(a >= b)
