"""The error bounds hold for honest arithmetic, and open what the text leaves open."""

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from epconform.harness.backends.latitudes import HTP, WGSL
from epconform.harness.judging.judge import compare
from epconform.reference import Approx, latitude
from epconform.reports.verdicts import Verdict

FORMULAS = [
    lambda a, b: (a + b) * (a - b),
    lambda a, b: a / (b * b + 1) - a,
    lambda a, b: ((a * b).sum(0) - a.mean(0)) / b.sum(0),
    lambda a, b: (a - b) @ (a * 0.1),
]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def verdict(expected, actual):
    return compare([expected], [np.asarray(actual, expected.dtype)]).verdict


def of(values, dtype="float32"):
    return Approx.of(np.array(values, dtype))


@seed(0)
@settings(max_examples=300, database=None, deadline=None)
@given(st.sampled_from(FORMULAS), st.sampled_from(["float16", "float32"]).flatmap(lambda d: arrays(d, (2, 3, 3))))
def test_arithmetic_in_the_type_itself_is_within_the_bound(formula, pair):
    assert not verdict(formula(*map(Approx.of, pair)), formula(*pair)).failed


def test_the_bound_of_a_sum_scales_with_its_terms_not_its_result():
    total = of([1e4, 1, -1e4]).sum()
    assert [verdict(total, got) for got in (1.002, 1.009, 1.5)] == [Verdict.PASS, Verdict.IMPRECISE, Verdict.WRONG]


def test_a_vacuous_bound_is_unchecked_not_passed():
    assert verdict(of([1e9, 1, -1e9]).sum(), 1) is Verdict.INCONCLUSIVE


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integers_are_exact_and_overflow_is_open(dtype):
    top = np.iinfo(dtype).max
    total = of([top - 1, top], dtype) + of([1, 1], dtype)
    assert [verdict(total, got) for got in ([top, 7], [top - 1, 7])] == [Verdict.PASS, Verdict.WRONG]


def test_ieee_specials_are_fixed_but_float_overflow_is_open():
    product = of([np.inf, np.inf, 3e38]) * of([2, 0, 2])
    assert verdict(product, [np.inf, np.nan, 0]) is Verdict.PASS
    assert verdict(product, [np.inf, 0, 0]) is Verdict.WRONG


def test_a_step_accepts_either_side_only_where_the_error_spans_it():
    floor = (of([0.3, 0.35]) * 10).step(np.floor)
    assert [verdict(floor, got) for got in ([2, 3], [3, 3], [3, 2])] == [Verdict.PASS, Verdict.PASS, Verdict.WRONG]


@pytest.mark.parametrize(("granted", "value", "got"), [(HTP, 1.0004, 1), (WGSL, 1e-40, 0), (WGSL, np.nan, 0)])
def test_latitude_counts_only_where_it_is_declared(granted, value, got):
    assert verdict(of([value, 1]), [got, 1]).failed
    token = latitude.current.set(granted)
    try:
        assert verdict(of([value, 1]), [got, 1]) is Verdict.PASS
    finally:
        latitude.current.reset(token)
