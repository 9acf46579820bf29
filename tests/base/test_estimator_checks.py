import pytest
from sklearn.utils import estimator_checks

from sklearn_isa import (
    DTWVocabularyTransformer,
    HULMClassifier,
    ISAClassifier,
    ISARegressor,
    ISATransformer,
    LSTMClassifier,
    ShapeletTransformer,
)

TRANSFORMERS = [ISATransformer(4, max_epochs=1), DTWVocabularyTransformer(), ShapeletTransformer(2)]
CLASSIFIERS = [LSTMClassifier(8, max_epochs=5, lr=0.1), HULMClassifier(8, max_epochs=5, lr=0.2)]
UNTRAINED = ISATransformer(4, views=("standard",), max_epochs=0)
PREDICTORS = [
    *CLASSIFIERS,
    *(cls(UNTRAINED, n_shapelet_groups=2) for cls in (ISAClassifier, ISARegressor)),
]

# The checks feed noise, from which an autoencoder has nothing to learn.
ignore_convergence_warnings = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning"
)


@ignore_convergence_warnings
@pytest.mark.filterwarnings("ignore:Sequence . contains only NaN")
@estimator_checks.parametrize_with_checks(TRANSFORMERS + PREDICTORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@ignore_convergence_warnings
@pytest.mark.parametrize("estimator", TRANSFORMERS + PREDICTORS, ids=repr)
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@ignore_convergence_warnings
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_set_output_transform_polars,
    ],
)
def test_feature_names_and_set_output(transformer, check):
    check(type(transformer).__name__, transformer)
