"""The rule for comparing text labels and categories."""

import re
import unicodedata

import numpy as np

# Includes zero-width spaces and the byte order mark.
_SURROUNDING_SPACES = re.compile(r"^[\s\u200b\ufeff]+|(?<![\s\u200b\ufeff])[\s\u200b\ufeff]+$")


def normalize_labels(labels: np.ndarray) -> np.ndarray:
    """Strip text labels and convert them to Unicode NFC. Other values are unchanged."""
    if labels.dtype.kind not in "OTU":
        return labels
    elements = labels.ravel().tolist()
    texts = {x for x in elements if isinstance(x, str)}
    mapping = {t: unicodedata.normalize("NFC", _SURROUNDING_SPACES.sub("", t)) for t in texts}
    dtype = str if labels.dtype.kind == "U" else labels.dtype
    return np.array([mapping.get(x, x) for x in elements], dtype).reshape(labels.shape)
