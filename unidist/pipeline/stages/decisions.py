"""The config's file of decisions, applied to the splits."""

from collections import defaultdict

from unidist.completion.decisions import Decided, by_split
from unidist.completion.suggestions import read_decisions
from unidist.completion.vocabulary import Vocabulary
from unidist.config import Config
from unidist.errors import SourceError, suggest
from unidist.labelspace.space import LabelSpace
from unidist.pipeline.stages.check import CheckedData


def decided_splits(
    config: Config, data: CheckedData, space: LabelSpace, *, own_labels_only: bool = False
) -> dict[tuple[str, str], Decided]:
    """Return every split, by its data set and name, with the user's decisions on it.

    `own_labels_only` leaves out those that name a unified class, for a model that has only the data sets' labels.
    """
    file, names = config.complete.decisions, [dataset.name for dataset in data.datasets]
    decisions = defaultdict(list)
    for decision in read_decisions(file) if file else ():
        dataset = decision.suggestion.dataset
        if dataset not in (*names, *config.unseen) and not config.only:
            raise SourceError(
                file, f"the config has no data set '{dataset}'.{suggest(dataset, names)}", decision.record
            )
        if not ((own_labels_only or config.only) and decision.suggestion.class_name):
            decisions[dataset].append(decision)
    vocabulary = Vocabulary(space, data.datasets)
    return {
        (dataset.name, name): decided
        for dataset in data.datasets
        for name, decided in by_split(dataset, decisions[dataset.name], vocabulary, file)
    }
