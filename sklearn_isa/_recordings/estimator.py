"""The estimator that applies any estimator of sequences along recordings."""

__lazy_modules__ = ["sklearn_isa._detector.estimator"]

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from sklearn import get_config
from sklearn.base import (
    MetaEstimatorMixin,
    clone,
    is_classifier,
    is_clusterer,
    is_outlier_detector,
    is_regressor,
)
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.utils import Tags, TransformerTags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if

from sklearn_isa._base.estimator import SequenceEstimator
from sklearn_isa._base.features import wrap_arrays
from sklearn_isa._base.inference import find_input_estimator, select_response_method
from sklearn_isa._detector.estimator import ISADetector
from sklearn_isa._input.conversion import to_eager_native
from sklearn_isa._input.validation import AllMissingSequenceError, read_sequences
from sklearn_isa._recordings.durations import (
    DEFAULT_SIZE,
    LabelRuns,
    choose_size,
    estimate_class_duration,
    estimate_target_duration,
    find_label_runs,
)
from sklearn_isa._recordings.geometry import StepFunction, WindowGeometry
from sklearn_isa._recordings.labels import UNLABELED, StepLabels, compute_baseline, decode_weights
from sklearn_isa._recordings.multiscale import compute_threshold, fit_scales
from sklearn_isa._recordings.recordings import TABLE_HINT, ListRecordings, OutputList, Recordings
from sklearn_isa._recordings.responses import StepResponses
from sklearn_isa._recordings.sampling import find_anomalies, is_supervised, sample_windows
from sklearn_isa._recordings.segments import make_segments
from sklearn_isa._recordings.smoothing import fit_markov_chain
from sklearn_isa._recordings.tables import TableRecordings
from sklearn_isa._recordings.windows import is_long_table, open_recordings, prepare_windows
from sklearn_isa._utils.parameters import check_choice, check_count, check_flag, check_number

# Parameters of the wrapped estimator that take effect without a new fit.
_DEPLOYMENT_PARAMETERS = ("backend", "contamination", "device", "n_jobs", "verbose")


def _estimator_has(*methods: str) -> Callable[[Any], bool]:
    def has_method(self: Any) -> bool:
        estimator = getattr(self, "estimator_", self.estimator)
        return any(hasattr(estimator, method) for method in methods)

    return has_method


def _predicts_labels(self: Any) -> bool:
    tests = is_classifier, is_outlier_detector, is_clusterer
    return _estimator_has("predict")(self) and any(test(self.estimator) for test in tests)


def _transforms_tables(self: Any) -> bool:
    return self.time is not None and _estimator_has("transform")(self)


def _set_fitted_parameter(estimator: Any, path: list[str], value: Any) -> None:
    """Set a nested parameter, also on fitted clones along ``path``, such as ``transformer_``."""
    name, *rest = path
    if name not in (params := estimator.get_params()):
        return
    if not rest:
        estimator.set_params(**{name: value})
        return
    for member in (params[name], getattr(estimator, f"{name}_", None)):
        if hasattr(member, "get_params"):
            _set_fitted_parameter(member, rest, value)


class SlidingWindow(MetaEstimatorMixin, SequenceEstimator):
    """Slide an estimator of sequences along recordings, for a result at every step.

    It has whichever of ``transform``, ``predict``, ``predict_proba``, ``decision_function`` and
    ``score_samples`` its estimator has. With ``time`` and ``channels`` it takes a long table, and
    returns one result for each row. A list of recordings gives a list with one array for each.
    Read more in :doc:`/guide/long_recordings`.

    Parameters
    ----------
    estimator : estimator
        Any estimator or pipeline that takes a list of sequences.
    size : int or "auto", default="auto"
        Steps in a window. A shorter recording is passed whole. "auto" is learned from how long
        the labels last, and is 64 without labels. For an :class:`ISADetector`, "auto" combines
        several sizes.
    id : str or list of str, default=None
        The columns of a table that identify a recording. None for a single recording.
    time : str, default=None
        The numeric or datetime column of a table.
    channels : str or list of str, default=None
        The columns of values. Other columns are ignored.
    freq : "auto", float, str, timedelta or None, default="auto"
        The time between steps of a table, as in :func:`from_long_frame`. "auto" rejects a
        sampling rate other than that of the fit. A number or a duration resamples.
    stride : int or "auto", default="auto"
        Steps from one window to the next, at most ``size``. The steps between share a result.
        "auto" is a quarter of ``size``, or 1 for a causal regressor.
    smoothing : float, "auto" or None, default="auto"
        The strength of the smoothing of a classifier, by a Markov chain that is learned from the
        labels, and of anomaly scores of several sizes. "auto" is 1, and None or 0 disables it.
    causal : bool, default=False
        If False, a step takes the result of the window whose center is nearest. If True, it
        takes that of the latest window that has ended, so no row depends on a later step.
    max_gap : int, "auto" or None, default="auto"
        The longest run of missing steps that a window may contain. A longer one is an outage,
        which gets uniform probabilities, no alarm and no segment. "auto" is half of ``size``, or
        an eighth for a detector, and at least 4. With None there are no outages.
    max_windows : int, "auto" or None, default="auto"
        Maximum number of training windows. "auto" is 2,000, and with labels it grows with the
        square root of the data, up to 20,000. None sets no limit.
    channels_first : bool, default=False
        Whether recordings are ``(channels, steps)``. Results always have steps first.
    verbose : int, default=0
        Whether to show a progress bar while sliding.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone of ``estimator``.
    classes_ : ndarray of shape (n_classes,)
        Those of a classifier.
    offset_ : float
        For a detector, the score below which a step is an anomaly.
    size_ : int
        The ``size`` of the fit.
    causal_ : bool
        The ``causal`` of the fit.
    max_gap_ : int or None
        ``max_gap`` with "auto" resolved.
    sampling_interval_ : float or None
        The time between steps of the training table, in seconds for datetimes.
    n_windows_ : int
        Number of training windows.
    n_channels_ : int
        Number of channels seen in ``fit``.
    channel_means_ : ndarray of shape (n_channels,)
        Their means, which replace a window that contains only NaN.
    channel_names_ : ndarray of shape (n_channels,)
        Defined only when the channels had names.

    See Also
    --------
    ISATransformer : One vector for each sequence.
    ISADetector : One anomaly score for each sequence.
    sklearn_isa.plotting.TimelineDisplay : Draw a recording with its labels or scores.

    References
    ----------
    T. G. Dietterich, "Machine Learning for Sequential Data: A Review", 2002.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_isa import ISAClassifier, SlidingWindow
    >>> y = np.repeat(["slow", "fast", "slow"], 200)
    >>> x = np.sin(np.where(y == "slow", 0.2, 1.0).cumsum())
    >>> table = pd.DataFrame({"t": np.arange(600), "x": x})
    >>> model = SlidingWindow(ISAClassifier(random_state=0), time="t", channels=["x"])
    >>> model.fit(table, y).predict_segments(table)["label"].tolist()
    ['slow', 'fast', 'slow']
    """

    __module__ = "sklearn_isa"

    def __init__(
        self,
        estimator: Any,
        size: int | str = "auto",
        *,
        id: Any = None,
        time: Any = None,
        channels: Any = None,
        freq: Any = "auto",
        stride: int | str = "auto",
        smoothing: float | str | None = "auto",
        causal: bool = False,
        max_gap: int | str | None = "auto",
        max_windows: int | str | None = "auto",
        channels_first: bool = False,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.size = size
        self.id = id
        self.time = time
        self.channels = channels
        self.freq = freq
        self.stride = stride
        self.smoothing = smoothing
        self.causal = causal
        self.max_gap = max_gap
        self.max_windows = max_windows
        self.channels_first = channels_first
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit a clone of the estimator on windows. A fit that fails changes nothing.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            A long table, or recordings in any of the :doc:`input forms </input>`.
        y : array-like of shape (n_rows,) or (n_rows, n_targets), or list of them, default=None
            A label for each row of a table. For each recording of a list, a label for every step
            or one for all. None or NaN marks a step without a label. A window learns the label at
            its center, or its end if ``causal``. For a detector, 1 is normal and -1 is an anomaly.
        sample_weight : array-like of shape (n_rows,), or list of them, default=None
            Weights in the form of ``y``. If the estimator takes none, windows are sampled in
            proportion to them.

        Returns
        -------
        self : SlidingWindow
            The fitted estimator.
        """
        self._validate_hyperparameters()
        with self._atomic_fit() as draft:
            draft._fit(to_eager_native(X), y, sample_weight)
        return self

    @available_if(_estimator_has("transform"))
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Call :meth:`fit`, then :meth:`transform`.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.
        y : array-like, default=None
            Their labels, as in :meth:`fit`.
        sample_weight : array-like, default=None
            Their weights, as in :meth:`fit`.

        Returns
        -------
        vectors : ndarray of shape (n_rows, n_features_out), or list of them
            As from :meth:`transform`.
        """
        return self.fit(X, y, sample_weight).transform(X)

    @available_if(_estimator_has("transform"))
    def transform(self, X: Any) -> Any:
        """Return a vector for every step.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.

        Returns
        -------
        vectors : ndarray of shape (n_rows, n_features_out), or list of them
            For a table, in the order of its rows. For a list, one array for each recording.
        """
        return self._get_snapshot()._compute_output("transform", X)

    @available_if(_estimator_has("predict"))
    def predict(self, X: Any) -> Any:
        """Return a label or a target for every step.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.

        Returns
        -------
        labels : ndarray of shape (n_rows,) or (n_rows, n_targets), or list of them
            For a table, in the order of its rows. For a list, one array for each recording.
        """
        return self._get_snapshot()._compute_output("predict", X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class at every step.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes), or list of them
            For a table, in the order of its rows. For a list, one array for each recording.
        """
        return self._get_snapshot()._compute_output("predict_proba", X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Return the decision function at every step: log probabilities, if smoothed.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.

        Returns
        -------
        decisions : ndarray of shape (n_rows,) or (n_rows, n_classes), or list of them
            For a table, in the order of its rows. For a list, one array for each recording.
        """
        return self._get_snapshot()._compute_output("decision_function", X)

    @available_if(_estimator_has("score_samples"))
    def score_samples(self, X: Any) -> Any:
        """Return the score at every step. For a detector, higher is more normal.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.

        Returns
        -------
        scores : ndarray of shape (n_rows,), or list of them
            For a table, in the order of its rows. For a list, one array for each recording.
        """
        return self._get_snapshot()._compute_output("score_samples", X)

    @available_if(_predicts_labels)
    def predict_segments(self, X: Any) -> Any:
        """Return the runs of one predicted label or, for a detector, the runs of anomalies.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.

        Returns
        -------
        segments : DataFrame
            Of the table's library, or of pandas for a list, sorted by id and time. The columns:

            id
                The recording's id, or else its index. Several id columns keep their names.
            start, end
                The times of the first and the last row. For a list, their steps.
            label
                The predicted label, which is -1 for a detector.
            score
                The label's mean probability, or NaN if there is none. For a detector, the largest
                ``-decision_function``, so that higher is more anomalous.
        """
        model = self._get_snapshot()
        recordings, estimator = model._validate_recordings(X), model.estimator_
        if is_event := is_outlier_detector(estimator):
            function = model._compute_response("decision_function", recordings)
            labels, scores = (
                np.where(function.values < 0, np.int8(-1), np.int8(1)),
                -function.values,
            )
        elif model._is_smoothed() or (
            is_classifier(estimator) and hasattr(estimator, "predict_proba")
        ):
            function = model._compute_response("predict_proba", recordings)
            labels, scores = (
                model.classes_[function.values.argmax(axis=1)],
                function.values.max(axis=1),
            )
        else:
            function = model._compute_response("predict", recordings)
            labels, scores = function.values, np.full(len(function.values), np.nan)
        return make_segments(recordings, function._replace(values=labels), scores, is_event)

    @available_if(_estimator_has("score", "score_samples"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Score all labeled steps together, so that a long recording weighs more.

        The score is accuracy for a classifier, R² for a regressor, and ROC AUC for a detector
        that is given labels. Otherwise it is the estimator's own ``score``, or its mean
        ``score_samples``, on windows sampled as in :meth:`fit`.

        Parameters
        ----------
        X : DataFrame, or list of array-like of shape (n_steps, n_channels)
            Recordings.
        y : array-like, default=None
            Their labels, as in :meth:`fit`.
        sample_weight : array-like, default=None
            Their weights, as in :meth:`fit`.

        Returns
        -------
        score : float
            Higher is better.
        """
        model = self._get_snapshot()
        recordings, estimator = model._validate_recordings(X), model.estimator_
        labels = None if y is None else recordings.read_labels(y)
        weights = None if sample_weight is None else recordings.read_labels(sample_weight)
        if labels is None and is_supervised(estimator):
            raise ValueError("score requires y, the labels of the steps.")
        if labels is None or not (is_supervised(estimator) or is_outlier_detector(estimator)):
            return model._score_windows(recordings, labels, weights)

        metric = r2_score if is_regressor(estimator) else accuracy_score
        if is_outlier_detector(estimator):
            find_anomalies(labels)
            metric = roc_auc_score
        method = select_response_method(estimator, per_step=True)
        y_pred = recordings.evaluate_rows(model._compute_response(method, recordings))
        mask = labels.codes != UNLABELED
        row_weights = None if weights is None else decode_weights(weights, mask)[mask]
        return float(
            metric(labels.values[labels.codes[mask]], y_pred[mask], sample_weight=row_weights)
        )

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Some take effect without a new fit.

        Those are ``stride``, ``smoothing``, ``max_gap``, ``freq``, ``id`` and ``time``, and the
        estimator's ``backend``, ``contamination``, ``device``, ``n_jobs`` and ``verbose``.

        Parameters
        ----------
        **params : dict
            Estimator parameters.

        Returns
        -------
        self : SlidingWindow
            The estimator.
        """
        if hasattr(self, "estimator_") and "estimator" not in params:
            for name, value in params.items():
                first, *path = name.split("__")
                if first == "estimator" and path and path[-1] in _DEPLOYMENT_PARAMETERS:
                    _set_fitted_parameter(self.estimator_, path, value)
        return super().set_params(**params)

    @available_if(_transforms_tables)
    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container that :meth:`transform` returns for a table.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            None leaves the setting unchanged.

        Returns
        -------
        self : SlidingWindow
            The estimator.
        """
        if transform is not None:
            check_choice("transform", transform, ("default", "pandas", "polars"))
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this attribute
        return self

    @available_if(_transforms_tables)
    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of :meth:`transform`, which are the estimator's.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        names : ndarray of shape (n_features_out,)
            The names.
        """
        return self._get_snapshot().estimator_.get_feature_names_out()

    def get_metadata_routing(self) -> Any:
        """Return the metadata request. The estimator's request of ``sample_weight`` counts too.

        Returns
        -------
        request : MetadataRequest
            What ``fit`` and ``score`` take.
        """
        request, inner = (
            clone(super().get_metadata_routing()),
            get_routing_for_object(self.estimator),
        )
        for method in ("fit", "score"):
            method_request = getattr(request, method)
            is_unset = method_request.requests.get("sample_weight") is None
            if is_unset and inner.consumes(method, ["sample_weight"]):
                method_request.add_request(param="sample_weight", alias=True)
        return request

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    @property
    def offset_(self) -> float:
        if self._multiscale_state is None:
            return self.estimator_.offset_
        return -compute_threshold(self._multiscale_state, self.estimator_.contamination)

    @property
    def max_gap_(self) -> int | None:
        if self.max_gap == "auto":
            return max(self.size_ // (8 if is_outlier_detector(self.estimator_) else 2), 4)
        if self.max_gap is not None:
            check_count("max_gap", self.max_gap, low=0)
        return self.max_gap  # type: ignore[return-value]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self, "transform"):
            tags.transformer_tags = TransformerTags(preserves_dtype=[])
        # Not for lists: a search would try to stratify on the ragged labels.
        if self.time is not None:
            inner = get_tags(self.estimator)
            tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
            tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags

    def _validate_hyperparameters(self) -> None:
        if self.size != "auto":
            check_count("size", self.size)
        if self.max_windows not in ("auto", None):
            check_count("max_windows", self.max_windows)
        self._get_smoothing_strength()
        check_flag("causal", self.causal)
        check_flag("channels_first", self.channels_first)
        has_columns = any(value is not None for value in (self.id, self.time, self.channels))
        if has_columns and (
            self.time is None or self.channels is None or not np.size(self.channels)
        ):
            raise ValueError(
                f"A table requires both time and channels, got time={self.time!r} and "
                f"channels={self.channels!r}."
            )
        reader = find_input_estimator(self.estimator)
        if getattr(reader, "channels_first", False) and not self.channels_first:
            raise ValueError(
                "The estimator has channels_first=True, but SlidingWindow, which reads X, does "
                "not. Set it on SlidingWindow if the recordings are (channels, steps)."
            )

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        estimator = self.estimator_ = clone(self.estimator)
        recordings = self._open_training_data(X, y)
        labels, weights = (
            None if each is None else recordings.convert_to_steps(recordings.read_labels(each))
            for each in (y, sample_weight)
        )
        has_classes = labels is not None and is_classifier(estimator)
        runs = find_label_runs(labels.codes, recordings.offsets) if labels and has_classes else None
        self.size_, self.causal_ = self._resolve_size(recordings, labels, runs), bool(self.causal)
        responses = self._make_responses(recordings)
        sample = sample_windows(responses, labels, weights)
        if isinstance(recordings, TableRecordings):
            self._validate_sequences(wrap_arrays(sample.windows, recordings.names), reset=True)
        windows = list(prepare_windows(self, sample.windows, recordings.names))
        fit_params = {} if sample.weights is None else {"sample_weight": sample.weights}
        estimator.fit(windows, sample.targets, **fit_params)

        self.n_windows_ = len(windows)
        self._markov_chain = self._multiscale_state = self._outage_prediction = None
        if sample.targets is not None and is_supervised(estimator):
            self._outage_prediction = compute_baseline(sample.targets, sample.weights, has_classes)
        if labels and runs:
            self._markov_chain = fit_markov_chain(
                estimator, windows, sample.targets, sample.weights, labels.values, runs
            )
        # The test of the tag comes first, because the name `ISADetector` triggers its import.
        is_isa_detector = is_outlier_detector(estimator) and isinstance(estimator, ISADetector)
        if is_isa_detector and self.size == "auto":
            self._multiscale_state = fit_scales(
                estimator,
                responses.score_windows,
                recordings,
                sample.spans,
                np.array([self._channels.means, self._channels.scales]),
                # A stream passes only its last `size_` frames.
                self.size_ if self.causal_ else np.inf,
                self.causal_,
            )

    def _resolve_size(
        self, recordings: Recordings, labels: StepLabels | None, runs: LabelRuns | None
    ) -> int:
        if self.size != "auto":
            return int(self.size)
        if runs is not None:
            return choose_size(estimate_class_duration(runs), self.stride)
        if labels is not None and is_regressor(self.estimator):
            return choose_size(estimate_target_duration(labels, recordings.offsets), self.stride)
        return DEFAULT_SIZE

    def _open_training_data(self, X: Any, y: Any) -> Recordings:
        """Open X, and set ``sampling_interval_`` and, for a list, the channel attributes."""
        if is_long_table(self, X):
            table = TableRecordings(X, self.id, self.time, self.channels, self.freq, None)
            self.sampling_interval_ = table.interval
            return table
        self.sampling_interval_ = None
        self._validate_sequences(X, reset=True)
        recordings = open_recordings(self, X)
        # A (steps, channels) array with its step labels would be read as a table of recordings.
        is_2d = isinstance(recordings, ListRecordings) and recordings.source.table_width
        if (
            is_2d
            and y is not None
            and is_supervised(self.estimator)
            and np.asarray(y, dtype=object).ndim < 2
        ):
            raise ValueError(
                "X is a 2-D table, which contains a single-channel recording in each row, and y "
                f"has one label for each row. If X is one recording, pass [X] and [y]. {TABLE_HINT}"
            )
        return recordings

    def _validate_recordings(self, X: Any) -> Recordings:
        X = to_eager_native(X)
        if not is_long_table(self, X):
            # A live stream continues when its whole buffer is missing. The wrapped estimator
            # warns of values outside its training range.
            with suppress(AllMissingSequenceError):
                read_sequences(self, X, reset=False)
        return open_recordings(self, X)

    def _get_smoothing_strength(self) -> float:
        strength = 1 if self.smoothing == "auto" else self.smoothing or 0
        check_number("smoothing", strength)
        return float(strength)

    def _is_smoothed(self) -> bool:
        return self._markov_chain is not None and self._get_smoothing_strength() > 0

    def _make_responses(self, recordings: Recordings) -> StepResponses:
        stride = self.stride
        if stride == "auto" and self.causal_ and is_regressor(self.estimator_):
            stride = 1  # so that every row, and the last in particular, uses its latest frames
        geometry = WindowGeometry.from_parameters(self.size_, stride, self.causal_)
        return StepResponses(self, recordings, geometry)

    def _compute_response(self, method: str, recordings: Recordings) -> StepFunction:
        responses, strength = self._make_responses(recordings), self._get_smoothing_strength()
        if self._multiscale_state is not None:
            return responses.compute_multiscale(method, self._multiscale_state, strength)
        if self._markov_chain and strength and method not in ("transform", "score_samples"):
            return responses.compute_smoothed(
                method, self._markov_chain, strength, self._outage_prediction
            )
        return responses.compute_plain(method, self._outage_prediction)

    def _compute_output(self, method: str, X: Any) -> Any:
        """Return a method's result for each row, in the container that the form of X calls for."""
        recordings = self._validate_recordings(X)
        output = recordings.evaluate_rows(self._compute_response(method, recordings))
        if isinstance(recordings, ListRecordings):
            container = list if method == "transform" else OutputList
            return container(np.split(output, recordings.offsets[1:-1]))
        config = getattr(self, "_sklearn_output_config", {})
        library = config.get("transform", get_config()["transform_output"])
        if method != "transform" or library == "default":
            return output
        names = self.get_feature_names_out().tolist()
        frame = nw.from_numpy(output, names, backend=library).to_native()
        return frame.set_axis(X.index) if library == "pandas" and is_pandas_dataframe(X) else frame

    def _score_windows(
        self, recordings: Recordings, labels: StepLabels | None, weights: StepLabels | None
    ) -> float:
        """Return the estimator's own score, on windows that are sampled as in a fit."""
        labels, weights = (each and recordings.convert_to_steps(each) for each in (labels, weights))
        sample = sample_windows(
            self._make_responses(recordings), labels, weights, allow_weights=False
        )
        windows = list(prepare_windows(self, sample.windows, recordings.names))
        if hasattr(self.estimator_, "score"):
            return float(self.estimator_.score(windows, sample.targets))
        return float(np.mean(self.estimator_.score_samples(windows)))
