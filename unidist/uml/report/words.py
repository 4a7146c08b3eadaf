"""The methods and a trial's settings, as text."""

from collections.abc import Mapping

from unidist.uml.settings import Method

MEANINGS: dict[Method, str] = {
    "Euclidean": "the plain distance between the features; nothing is learned",
    "NCM": "nearest class mean: an example gets the class whose mean lies nearest",
    "Logistic": "logistic regression, a linear classifier",
    "LDA": "linear discriminant analysis: keeps the directions in which the classes differ most",
    "NCA": "neighbourhood components analysis: learns a distance under which near examples tend to share a class",
    "LMNN": "large margin nearest neighbours: keeps other classes a margin beyond an example's nearest of its own",
    "MCML": "maximally collapsing metric learning: draws each class towards one point",
    "mtLMNN": "multi-task LMNN: learns a distance for each domain, and keeps the part that they share",
    "SML": "structural metric learning: learns a distance that ranks an example's own class before the others",
    "UML": "unbiased metric learning: SML that also wants an example's neighbours to come from other domains",
}


def trial_settings(parameters: Mapping[str, float], identity_share: float | None, neighbours: int | None) -> str:
    use = {"identity": identity_share, "neighbours": neighbours}
    values = {**parameters, **{name: value for name, value in use.items() if value}}
    return " ".join(f"{name}={value:g}" for name, value in values.items())
