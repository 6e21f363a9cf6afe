"""The traditional baseline: a decision tree on texture features. The paper's C5.0 and its features are not public."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage import feature
from sklearn.tree import DecisionTreeClassifier

from flawline.scan import Pixels
from flawline_training.data.examples import Example

_PERCENTILES = 1, 10, 25, 50, 75, 90, 99
_PROPERTIES = "contrast", "dissimilarity", "homogeneity", "energy", "correlation"


class TextureTree:
    def __init__(self, examples: Sequence[Example]) -> None:
        # C5.0 splits by information gain too.
        self._tree = DecisionTreeClassifier(criterion="entropy", class_weight="balanced", random_state=0)
        self._tree.fit([texture_features(e.patch) for e in examples], [e.label for e in examples])

    def classify(self, patch: Pixels) -> str:
        return str(self._tree.predict([texture_features(patch)])[0])


def texture_features(patch: Pixels) -> NDArray[np.float64]:
    """At three scales: 7 grey levels, 14 of slopes, 10 local binary patterns and 20 of co-occurrence."""
    features = []
    for image in (patch, half := cv2.pyrDown(patch), cv2.pyrDown(half)):
        slopes = (np.abs(cv2.Sobel(image, cv2.CV_32F, *axis)) for axis in ((1, 0), (0, 1)))
        features += [np.percentile(values, _PERCENTILES) for values in (image, *slopes)]
        patterns = feature.local_binary_pattern(image, 8, 1, "uniform").astype(int)
        features.append(np.bincount(patterns.ravel(), minlength=10) / patterns.size)
        pairs = feature.graycomatrix(image // 8, [1], np.arange(4) * np.pi / 4, 32, symmetric=True, normed=True)
        features += [feature.graycoprops(pairs, name).ravel() for name in _PROPERTIES]
    return np.concatenate(features)
