"""A table that is streamed in pieces gives the forest that it would give whole."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import reference
from tests.engines.test_reference import assert_equal_forests
from tests.problems import CLASS_CRITERIA, VALUE_CRITERIA, problems
from tests.streaming import streamed_at_random


@pytest.mark.filterwarnings("ignore:y runs from", "ignore:max_samples=")
@pytest.mark.parametrize("criterion", CLASS_CRITERIA + VALUE_CRITERIA)
@pytest.mark.parametrize("share", [0.2, pytest.param(1, marks=pytest.mark.slow)])
def test_any_mix_of_counting_and_finishing_equals_the_reference(device, criterion, share):
    @given(problems(criterion, [60, 1, 2, 3, 20, 33, 150]), st.integers(0, 2**32))
    @settings(max_examples=int(share * (300 if criterion in ("gini", "squared_error") else 100)))
    def check(problem, seed):
        with streamed_at_random(seed, len(problem.X)):
            model = problem.fit(device=device)
        assert model.fit_report_.workers[0].placement in ("host", "disk")
        expected = reference.fit(problem.X, problem.y, problem.weights, **problem.parameters)
        assert_equal_forests(model.forest_, expected)
        assert model.forest_.origin == problem.fit(device="cpu").forest_.origin

    check()
