import pytest

from flawline.classification import Classification, classify_valid
from flawline.errors import Cause, PartError

BAD = PartError(Cause.SCAN_SIZE, "too small")


def test_each_error_keeps_its_place_among_the_answers():
    found = classify_valid([BAD, "pit", BAD, "crack"], lambda patches: map(Classification, patches))
    refusal = Classification(error="too small")
    assert found == [refusal, Classification("pit"), refusal, Classification("crack")]


def test_the_classifier_is_not_asked_where_no_patch_is_valid():
    assert classify_valid([BAD], pytest.fail) == [Classification(error="too small")]
