"""A trial's settings as text, alike in the terminal and on the page."""

from collections.abc import Mapping


def trial_settings(parameters: Mapping[str, float], identity_share: float | None, neighbours: int | None) -> str:
    use = {"identity": identity_share, "neighbours": neighbours}
    values = {**parameters, **{name: value for name, value in use.items() if value}}
    return " ".join(f"{name}={value:g}" for name, value in values.items())
