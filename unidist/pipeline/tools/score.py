"""`unidist score`: a result file against a split, outside any run."""

from collections.abc import Sequence

from unidist.data.checks.problems import raise_or_log
from unidist.data.dataset import ReadOptions, read_datasets
from unidist.data.results.columns import NOTHING_SAID, TABLE_SUFFIXES
from unidist.data.results.files import convention_of, read_mask_results, read_results
from unidist.data.settings import DataConfig, ResultConvention, SplitConfig
from unidist.data.table import Protocol
from unidist.scoring.scores import Scores, score, warn_of_crowding
from unidist.storage import Location


def score_file(
    truth: Location,
    results: Location,
    protocol: Protocol | None,
    *,
    masks: bool,
    names: Sequence[str] | None = None,
    partial: Sequence[str] = (),
    images: Location | None = None,
    image_labels: Location | None = None,
    hierarchy: Location | None = None,
    convention: ResultConvention = NOTHING_SAID,
) -> Scores:
    split = SplitConfig(annotations=truth, images=images, image_labels=image_labels)
    config = DataConfig(
        val=split, protocol=protocol, hierarchy=hierarchy, names=tuple(names) if names else None, partial=tuple(partial)
    )
    is_in_fractions = (
        results.suffix in TABLE_SUFFIXES and protocol in (None, "openimages") and truth.suffix in TABLE_SUFFIXES
    )
    options = ReadOptions("all" if images else "none" if is_in_fractions else "needed", keep_empty=True)
    (dataset,), problems = read_datasets({truth.name: config}, options)
    raise_or_log(problems)
    annotations = dataset.splits["val"]
    warn_of_crowding(annotations)
    convention = convention_of(results, annotations, dataset.classes, convention)
    if masks:
        return score(annotations, *read_mask_results(results, annotations, dataset.classes, convention))
    return score(annotations, read_results(results, annotations, dataset.classes, convention))
