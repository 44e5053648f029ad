from collections import Counter
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from derain_training.data.echoing import ECHO_LAG, echo_batches


def served(steps, times):
    return list(echo_batches(iter, steps, times))


@settings(derandomize=True, max_examples=60)
@given(st.integers(1, 16), st.integers(0, 3000), st.integers(1, 300))
def test_a_resumed_run_gets_the_batches_of_an_unbroken_one(times, start, length):
    assert served(range(start, start + length), times) == served(range(start + length), times)[start:]


def test_without_reuse_each_step_has_its_own_batch():
    assert served(range(5, 50), 1) == list(range(5, 50))


def test_a_batch_serves_several_steps_that_are_far_apart():
    numbers = served(range(3000), 4)
    uses = Counter(numbers)
    assert {uses[number] for number in range(1, 600)} == {4}
    steps = [step for step, number in enumerate(numbers) if number == 200]
    assert min(later - earlier for earlier, later in pairwise(steps)) > ECHO_LAG
