"""Parameter validation is the same in every estimator."""

import pytest
from sklearn.svm import SVC

import sklearn_isa


@pytest.mark.parametrize("name", [name for name in sklearn_isa.__all__ if name[0].isupper()])
def test_non_boolean_flag_raises_the_same_error(name, waves):
    arguments = [SVC()] if name == "SlidingWindow" else []
    with pytest.raises(ValueError, match="channels_first must be True or False, got 1"):
        getattr(sklearn_isa, name)(*arguments, channels_first=1).fit(*waves)
