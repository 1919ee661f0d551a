import pytest

from frcnn.training.time_left import TimeLeft


@pytest.mark.parametrize("features", [0.0, 0.6])
def test_the_features_are_counted_for_the_first_epoch_and_the_evaluation_only(features):
    left = TimeLeft(3000, first_sights=300, to_score=70)
    for done in range(1, 1001):
        seconds = 9 if done == 1 else 0.05 + features * (done <= 300)
        left.add(seconds, 0.05 if left.wants_a_step_alone else None)
        if done == 100:
            assert left.seconds() == pytest.approx(2900 * 0.05 + 270 * features)
    assert left.seconds() == pytest.approx(2000 * 0.05)


def test_without_a_cache_no_step_waits_for_the_loaders():
    left = TimeLeft(10)
    for seconds in (9, 3, 1, 2):
        assert not left.wants_a_step_alone
        left.add(seconds)
    assert left.seconds() == 6 * 1.5
