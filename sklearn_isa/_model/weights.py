"""The shapes of the networks' weights, and their initialization.

With V views, H units, I inputs and O outputs (see `Views`), an autoencoder has these arrays.
Weights multiply from the right, and a bias is the last row of its matrix. Gates are in the order
input, forget, candidate, output.

encoder         (V, H + I + 1, 4H)  rows for the previous state, the inputs and the bias
head_hidden     (V, H + 1, H)       the atomistic head, from a state ...
head_output     (V, H + 1, I)       ... to the next frame, its stop feature and later frames
decoder_code    (V, H + 1, 5H)      what the code adds to the gates, then to the hidden layer
decoder_gates   (V, H + O, 4H)      rows for the previous state, then the previous output
decoder_hidden  (V, H + O, H)       rows for the new state, then the previous output
decoder_output  (V, H + 1, O)
"""

import numpy as np

from sklearn_isa._model.views import Views, ViewTransform

HEAD_WEIGHTS = ("head_hidden", "head_output")
DECODER_WEIGHTS = ("decoder_code", "decoder_gates", "decoder_hidden", "decoder_output")
FEEDBACK_WEIGHTS = ("decoder_gates", "decoder_hidden")  # these read the previous output
WEIGHT_NAMES = ("encoder", *HEAD_WEIGHTS, *DECODER_WEIGHTS)

_MIN_GAIN, _MAX_GAIN = 0.7, 3.0
# The number of channels that a unit reads. Absolute levels are informative in combination, whereas
# differenced or centered channels are informative one by one.
_N_LEVEL_CHANNELS, _N_MOTION_CHANNELS = 16, 3
_MEAN_REMOVAL_FRACTION = 0.8


def get_weight_shapes(views: Views, hidden_size: int) -> list[tuple[int, int]]:
    """Return the shapes of one view's matrices, in the order of `WEIGHT_NAMES`."""
    return [
        (hidden_size + views.n_inputs + 1, 4 * hidden_size),
        (hidden_size + 1, hidden_size),
        (hidden_size + 1, views.n_inputs),
        (hidden_size + 1, 5 * hidden_size),
        (hidden_size + views.n_outputs, 4 * hidden_size),
        (hidden_size + views.n_outputs, hidden_size),
        (hidden_size + 1, views.n_outputs),
    ]


def init_uniform(rng: np.random.Generator, fan_in: int, *shape: int) -> np.ndarray:
    return (rng.uniform(-1, 1, shape) / np.sqrt(fan_in)).astype(np.float32)


def init_encoder_weights(
    rng: np.random.Generator, hidden_size: int, n_inputs: int, max_timescale: float = 16
) -> np.ndarray:
    """Return the (H + n_inputs + 1, 4H) weights of one encoder."""
    weights = init_uniform(rng, hidden_size, hidden_size + n_inputs + 1, 4 * hidden_size)
    weights[hidden_size:-1] *= np.sqrt(3 * hidden_size / n_inputs)  # gates get unit variance
    _init_chrono_biases(rng, weights[-1], hidden_size, max_timescale)
    return weights


def _init_chrono_biases(
    rng: np.random.Generator, biases: np.ndarray, hidden_size: int, max_timescale: float
) -> None:
    """Shift the gate biases in place, so that cells decay over 2 to 1 + max_timescale steps."""
    log_timescales = rng.uniform(0, np.log(max_timescale), hidden_size)
    biases[:hidden_size] -= log_timescales
    biases[hidden_size : 2 * hidden_size] += log_timescales


def _init_filters(
    rng: np.random.Generator, hidden_size: int, n_channels: int, n_taps: int, view: ViewTransform
) -> np.ndarray:
    """Return (n_taps * n_channels, 4H) input weights: for each unit, a filter on a few channels."""
    filters = rng.normal(size=(n_taps, n_channels, 4, hidden_size))
    if n_taps > 1:  # a filter that sums to about zero responds to the shape, not to the level
        filters -= _MEAN_REMOVAL_FRACTION * filters.mean(0)
    n_connected = _N_MOTION_CHANNELS if view.differenced or view.centred else _N_LEVEL_CHANNELS
    mask = rng.random((n_channels, hidden_size)).argsort(0) < n_connected
    gains = _MIN_GAIN * (_MAX_GAIN / _MIN_GAIN) ** rng.random(hidden_size)
    filters *= (mask * gains / np.sqrt(n_taps * mask.sum(0)))[:, None]
    return filters.reshape(-1, 4 * hidden_size)


def init_weights(rng: np.random.Generator, views: Views, hidden_size: int) -> dict[str, np.ndarray]:
    """Return the initial weights of all views, by name."""
    n_channels, lagged_start = views.n_channels, hidden_size + views.n_outputs
    encoder_shape, *other_shapes = get_weight_shapes(views, hidden_size)
    encoders = np.zeros((len(views), *encoder_shape), np.float32)
    for encoder, view, n_taps in zip(encoders, views.parsed_names, views.config.taps, strict=True):
        dense = init_encoder_weights(rng, hidden_size, views.n_outputs, 4 if view.lag else 16)
        encoder[:lagged_start], encoder[-1] = dense[:-1], dense[-1]
        if view.lag:
            filters = _init_filters(rng, hidden_size, n_channels, n_taps, view.transform)
            encoder[hidden_size:-1] = 0
            encoder[hidden_size:][:n_channels] = filters[:n_channels]
            encoder[lagged_start:][: len(filters) - n_channels] = filters[n_channels:]
        if not view.is_trained:  # random recurrence does not help, and the kernels skip zeros
            encoder[:hidden_size] = 0
    others = (init_uniform(rng, shape[0], len(views), *shape) for shape in other_shapes)
    weights = dict(zip(WEIGHT_NAMES, [encoders, *others], strict=True))
    for index, view in enumerate(views.parsed_names):
        if view.lag:  # slow units let the decoder track time, which a short fit could not learn
            code_weights = weights["decoder_code"][index]
            code_weights[:-1] *= _MAX_GAIN
            _init_chrono_biases(rng, code_weights[-1], hidden_size, views.config.window[index] / 2)
    return weights
