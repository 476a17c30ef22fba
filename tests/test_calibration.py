import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from exaid_agd import InputError
from exaid_agd.guard.calibration import Calibration, Scored, images_needed
from exaid_agd.guard.card import Rate
from exaid_agd.guard.portions import portion_sizes

pairs = st.tuples(st.sampled_from([-1.0, 0.0, 0.25, 0.5, 3.0]), st.integers(0, 5))


def scored(rows):
    scores, ties = zip(*rows, strict=True)
    return Scored(torch.tensor(scores), torch.tensor(ties))


@given(st.lists(pairs, min_size=1, max_size=30), st.lists(pairs, min_size=1, max_size=5))
def test_p_values_equal_a_literal_count(clean, queries):
    expected = [(1 + sum(each >= query for each in clean)) / (1 + len(clean)) for query in queries]
    assert Calibration(scored(clean), 0.5).p_values(scored(queries)).tolist() == expected


@pytest.mark.parametrize("levels", [1, 3, 10**6], ids=["all tied", "a forest's ties", "no ties"])
@pytest.mark.parametrize(("images", "fpr"), [(185, 0.05), (700, 0.03), (1300, 0.01)])
def test_the_rate_averages_just_under_the_one_asked_for(levels, images, fpr):
    def draw(count):
        return Scored(torch.randint(levels, (count,)).float(), torch.randint(2**31, (count,)))

    count = portion_sizes(images, fpr, (3, 32, 32))["calibration"]
    rates = torch.stack(
        [Calibration(draw(count), fpr).flags(draw(500)).double().mean() for _ in range(1000)]
    )
    error = 3 * rates.std() / len(rates) ** 0.5
    assert 0.95 * fpr - error < rates.mean() < fpr + error


@pytest.mark.parametrize(("fpr", "needed"), [(0.05, 19), (0.01, 99), (0.03, 33), (0.5, 1)])
def test_the_fewest_images_that_can_flag(fpr, needed):
    assert images_needed(fpr) == needed
    assert Calibration(scored([(0.0, 0)] * needed), fpr).flags(scored([(1.0, 0)])).all()
    with pytest.raises(InputError, match=f"at least {needed} "):
        Calibration(Scored(torch.zeros(needed - 1), torch.zeros(needed - 1).long()), fpr)


@pytest.mark.parametrize("fpr", [0, 1, 5, -0.1, float("nan"), "0.05"])
def test_a_rate_must_be_a_fraction(fpr):
    with pytest.raises(InputError, match="fraction"):
        images_needed(fpr)


@given(st.integers(0, 10**6), st.sampled_from([0.5, 0.05, 0.03, 0.01, 0.001]))
def test_portions_are_never_empty_or_more_than_there_is(extra, fpr):
    count = images_needed(fpr) + 40 + extra
    sizes = portion_sizes(count, fpr, (3, 224, 224))
    assert sum(sizes.values()) <= count
    assert min(sizes.values()) >= 4
    assert sizes["calibration"] >= images_needed(fpr)


@pytest.mark.parametrize(("flagged", "total"), [(0, 20), (7, 100), (5, 5)])
def test_the_cards_intervals_equal_scipys(flagged, total):
    expected = binomtest(flagged, total).proportion_ci(method="wilson")
    assert Rate(flagged, total).interval == pytest.approx(tuple(expected), abs=1e-4)
