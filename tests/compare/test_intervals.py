"""Tests of the confidence intervals, against scipy, arithmetic and simulation."""

import math
import runpy
import statistics
from pathlib import Path

import pytest
from scipy import stats

from losslab.compare.intervals import Repeat, Sample, interval

SIMULATION = runpy.run_path(str(Path(__file__).with_name("simulate_verdicts.py")))
ROW, BEST = [0.52, 0.61, 0.47, 0.58], [0.41, 0.53, 0.40, 0.44]


def seeds(scores, first=0):
    return Sample({Repeat(seed, None): each for seed, each in enumerate(scores, first)})


@pytest.mark.parametrize(("rows", "pairs"), [(2, 1), (3, 3), (10, 45)])
def test_matching_seeds_give_the_paired_t_interval_corrected_for_all_pairs(rows, pairs):
    expected = stats.ttest_rel(ROW, BEST).confidence_interval(1 - 0.05 / pairs)
    assert interval(seeds(ROW), seeds(BEST), rows) == pytest.approx((*expected, True))


def test_other_seeds_give_welchs_error_with_the_smaller_rows_degrees_of_freedom():
    difference = statistics.mean(ROW) - statistics.mean(BEST[:3])
    error = difference / stats.ttest_ind(ROW, BEST[:3], equal_var=False).statistic
    expected = stats.t.interval(0.95, 2, difference, error)
    assert interval(seeds(ROW), seeds(BEST[:3], 7), 2) == pytest.approx((*expected, False))


@pytest.mark.parametrize("repeats", [1, 3])
def test_folds_widen_the_interval_and_their_seeds_do_not_narrow_it(repeats):
    row, best = (
        Sample({Repeat(s, f): each for s in range(repeats) for f, each in enumerate(scores)}, 4)
        for scores in (ROW, BEST)
    )
    low, high = stats.ttest_rel(ROW, BEST).confidence_interval()
    found = interval(row, best, 2)
    assert found.high - found.low == pytest.approx((high - low) * math.sqrt(1 + 4 / 3))


def test_the_same_difference_twice_is_not_certainty():
    assert interval(seeds([0.91, 0.93]), seeds([0.90, 0.92]), 2).low < 0
    assert interval(seeds([5, 5, 5, 5, 5]), seeds([1, 1, 1, 1, 1]), 2).low > 0


def test_one_seed_or_another_single_fold_gives_no_interval():
    assert interval(seeds(ROW[:1]), seeds(BEST), 2) is None
    row, best = (Sample({Repeat(s, fold): ROW[s] for s in range(4)}, 5) for fold in (0, 1))
    assert interval(row, best, 2) is None


@pytest.mark.parametrize("case", SIMULATION["CASES"])
def test_identical_methods_are_rarely_called_different(case):
    sizes = [(3, 2), (3, 10), (5, 5), (10, 2), (10, 10)]
    assert statistics.mean(SIMULATION["fraction_worse"](case, *each, 400) for each in sizes) <= 0.05


def test_a_large_difference_is_found():
    assert SIMULATION["fraction_worse"]("equal", 3, 5, 200, effect=5) > 0.95
