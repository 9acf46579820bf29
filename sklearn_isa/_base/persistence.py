"""Conversion between an estimator's attributes and their stored form.

The stored form contains only numpy arrays and plain Python values, so that it depends on no
private name. Each estimator sets ``__module__ = "sklearn_isa"`` for the same reason.
"""

from dataclasses import fields
from typing import Any

from sklearn_isa._input.scaling import ChannelStatistics
from sklearn_isa._model.migration import migrate_format_1, migrate_format_2
from sklearn_isa._model.state import AutoencoderState
from sklearn_isa._model.views import Views

FORMAT_VERSION = 3


def to_stored_form(attributes: dict[str, Any]) -> dict[str, Any]:
    stored = {name: _to_plain_value(value) for name, value in attributes.items()}
    if not isinstance(stored.get("device", ""), str):  # a torch.device
        stored["device"] = str(stored["device"])
    return stored | {"format_version": FORMAT_VERSION}


def _to_plain_value(value: Any) -> Any:
    if isinstance(value, AutoencoderState | Views):
        return {f.name: _to_plain_value(getattr(value, f.name)) for f in fields(value) if f.init}
    return list(value) if isinstance(value, ChannelStatistics) else value


def from_stored_form(stored: dict[str, Any], class_name: str) -> dict[str, Any]:
    """Migrate ``stored`` to the current format, and return the estimator's attributes."""
    attributes = dict(stored)
    version = attributes.pop("format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {class_name} was stored in format {version}, but the installed sklearn-isa "
            f"reads formats up to {FORMAT_VERSION}. Upgrade sklearn-isa."
        )
    for migrate in [migrate_format_1, migrate_format_2][version - 1 :]:
        attributes = migrate(attributes)
    if "_channels" in attributes:
        attributes["_channels"] = ChannelStatistics(*attributes["_channels"])
    if "_views" in attributes:
        attributes["_views"] = Views(**attributes["_views"])
    if state := attributes.get("_autoencoder_state"):
        views = Views(**state["views"])
        attributes["_autoencoder_state"] = AutoencoderState(**state | {"views": views})
    return attributes
