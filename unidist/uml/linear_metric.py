"""What every learned metric is to scikit-learn."""

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from unidist.data.table import Floats


class LinearMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    components_: Floats

    def transform(self, X: ArrayLike) -> Floats:
        """Map examples to where the learned distance is Euclidean."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.components_.T

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
