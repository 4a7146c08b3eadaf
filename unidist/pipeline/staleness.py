"""Which of an output's results no longer belong to its label space."""

from unidist.console import log
from unidist.errors import InputError
from unidist.labelspace.space import LabelSpace, read_label_space
from unidist.models import CONFIG, MODEL
from unidist.pipeline.publish import read_ledger
from unidist.pipeline.results import CORRESPONDENCES, LABEL_SPACE, METRICS
from unidist.state.stage import fingerprint
from unidist.storage import Location
from unidist.training import BEST


def space_digest(space: LabelSpace) -> str:
    """Stands for the classes, their names and their members, and not for how they were found."""
    return fingerprint(
        [(unified.name, [(label.dataset, label.id) for label in unified.members]) for unified in space.classes]
    )


def stale_results(output: Location) -> list[str]:
    """Return a sentence for each result that is out of date."""
    ledger = read_ledger(output)
    if ledger and ledger.pending:
        return ["Some results are missing, since their publishing has not ended. If no job runs, run it again."]
    current = _space_in(output)
    if current is None:
        return []
    sentences = []
    of_model = _space_in(output / MODEL)
    model_digest = space_digest(of_model) if of_model else None
    if of_model and model_digest != space_digest(current):
        also = f" So is {BEST}/." if (output / BEST / CONFIG).is_file() else ""
        sentences.append(
            f"{MODEL}/ is stale: its {len(of_model.classes)} classes are not the {len(current.classes)} of "
            f"{LABEL_SPACE}.{also} `unidist run` with the same settings brings it up to date."
        )
    elif of_model and of_model.has_hierarchy and of_model.ancestors() != current.ancestors():
        sentences.append(
            f"{MODEL}/ is stale: its classes have other parents than in {LABEL_SPACE}. "
            "`unidist run` with the same settings brings it up to date."
        )
    metrics_digest = ledger.label_spaces.get(METRICS, model_digest) if ledger else model_digest
    if (output / METRICS).is_file() and metrics_digest not in (None, space_digest(current)):
        also = f" So is {CORRESPONDENCES}." if (output / CORRESPONDENCES).is_file() else ""
        sentences.append(f"{METRICS} is stale: it scores other classes than those of {LABEL_SPACE}.{also}")
    return sentences


def warn_if_stale(output: Location) -> None:
    for sentence in stale_results(output):
        log.warning("%s: %s", output, sentence)


def _space_in(folder: Location) -> LabelSpace | None:
    try:
        return read_label_space(folder / LABEL_SPACE)
    except InputError:  # Whoever needs a missing or damaged file says more about it.
        return None
