"""What all steps of one command share: the config, the checked data, and the machines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from unidist.config import Config
from unidist.console import log
from unidist.data.checks.problems import SHOWN_PER_KIND, Problem, raise_or_log
from unidist.data.dataset import Dataset, ReadOptions, read_datasets
from unidist.data.images.inspection import IMAGES_PER_SHARD, inspect_here, inspect_images
from unidist.data.labels import Label, find_label
from unidist.data.parents import Parents, ancestors_across, with_own_parents
from unidist.data.table import Annotations, Arrays, joined_arrays
from unidist.distributed.cluster import Cluster
from unidist.errors import InputError
from unidist.labelspace.review.cases import Review
from unidist.parallel import Map, in_batches, map_in_threads
from unidist.pipeline.job import working_on
from unidist.pipeline.packages import require_packages
from unidist.pipeline.shards import numbered, read_shards, write_shards
from unidist.state.stage import Stage, fingerprint
from unidist.storage import Location


class Run:
    def __init__(self, config: Config, cluster: Cluster, *, pictures: bool = True) -> None:
        """Without `pictures`, the run can only work on annotations and result files."""
        self.config, self.cluster, self.has_images = config, cluster, pictures
        # For the report: what the check found, and the reasons behind a label space that was learned.
        self.problems: list[Problem] = []
        self.review: Review | None = None

    @property
    def datasets(self) -> list[Dataset]:
        return [own for own in self._all_datasets if own.name in self.config.datasets]

    @property
    def unseen(self) -> list[Dataset]:
        return [own for own in self._all_datasets if own.name in self.config.unseen]

    @cached_property
    def _all_datasets(self) -> list[Dataset]:
        datasets, self.problems = self.check()
        raise_or_log(self.problems)
        if not any(dataset.labels for dataset in datasets):
            raise InputError("datasets: none of them has a class. Check the annotations.")
        return with_own_parents(datasets, self._parents)

    @cached_property
    def ancestors(self) -> dict[Label, list[Label]]:
        """Of every label, in any data set that is trained on."""
        found = ancestors_across(self._all_datasets, self._parents)
        return {label: [own for own in found[label] if own.dataset in self.config.datasets] for label in self.labels}

    @property
    def _parents(self) -> Parents:
        """Without images, unseen data sets are not read."""
        return self.config.parents_without(() if self.has_images else self.config.unseen)

    def check(
        self, most_per_kind: int = SHOWN_PER_KIND, fewest_to_store: int = 0
    ) -> tuple[list[Dataset], list[Problem]]:
        """What was found out about a split's images is a stage, if they are at least `fewest_to_store`."""

        def inspect(title: str, folder: Location, files: Sequence[tuple[str, int]]) -> Arrays:
            return (self._inspect if len(files) >= fewest_to_store else inspect_here)(title, folder, files)

        configs = {**self.config.datasets, **(self.config.unseen if self.has_images else {})}
        log.info("Checking %s.", ", ".join(configs))
        options = ReadOptions(
            "all" if self.has_images else "needed", inspect, self.config.duplicates, False, most_per_kind
        )
        datasets, problems = read_datasets(configs, options)
        return datasets, problems + list(self._bad_references(datasets, problems))

    def _bad_references(self, datasets: Sequence[Dataset], problems: Sequence[Problem]) -> Iterator[Problem]:
        if not any(problem.severity == "error" for problem in problems):
            try:
                ancestors_across(datasets, self._parents)
            except InputError as error:
                yield Problem("error", "bad-classes", "parents", None, str(error).removeprefix("parents: "))
        for own in (own for own in datasets if own.name in self.config.unseen and own.labels):
            for name in self.config.unseen[own.name].matches:
                try:
                    find_label(f"{own.name}:{name}", own.labels, "matches")
                except InputError as error:
                    yield Problem("error", "bad-classes", f"unseen.{own.name}", None, str(error))

    @cached_property
    def labels(self) -> list[Label]:
        """All data sets' labels. In the partitioned model, each is a class."""
        return [label for dataset in self.datasets for label in dataset.labels]

    def splits(self, split: str) -> dict[str, Annotations]:
        """One split of each data set that has it."""
        return {dataset.name: dataset.splits[split] for dataset in self.datasets if split in dataset.splits}

    def stage(self, name: str, **inputs: object) -> Stage:
        return Stage(self.config.output, name, **inputs)

    def publish(self, name: str, data: bytes, outdates: Sequence[str] = ()) -> None:
        """Make `data` the current result at the top of the output. If it is new, what it `outdates` goes."""
        file = self.config.output / name
        if file.read_if_present() != data:
            self.withdraw(outdates)
            file.write(data)

    def withdraw(self, names: Sequence[str]) -> None:
        """Remove copies that are no longer current. Their stages stay."""
        for name in names:
            if (self.config.output / name).is_file():
                (self.config.output / name).delete()

    @cached_property
    def on_gpu(self) -> bool:
        return self.cluster.uses_gpus(self.config.train.gpu)

    @cached_property
    def workers(self) -> int:
        """The number of processes that may run the model."""
        return self.cluster.workers(self.config.train.workers, gpu=self.on_gpu)

    @property
    def cost_mapper(self) -> Map:
        actors = self.config.unify.actors
        if actors == "auto":
            return self.cluster.map_where_quicker
        return self.cluster.actors(actors) if actors else map_in_threads

    def require_detector(self) -> None:
        """Refuse now what would otherwise fail after hours of training."""
        without = "To learn a label space without it, give `predictions` in the config."
        require_packages(("torch", "detectron2", "timm"), without)
        self.require_images()

    def require_images(self) -> None:
        for dataset in self._all_datasets:
            for split, annotations in dataset.splits.items():
                if annotations.image_folder is None:
                    raise InputError(
                        f"{annotations.source}: found no images for these annotations. "
                        f"Set `images` in {dataset.name}'s {split} split."
                    )

    def _inspect(self, title: str, folder: Location, files: Sequence[tuple[str, int]]) -> Arrays:
        stage = self.stage("pictures", version=1, split=title, pictures=fingerprint(files))
        if not stage.done:
            shards = numbered(in_batches(files, IMAGES_PER_SHARD))
            write_shards(stage, shards, self.cluster.map_where_quicker, inspect_images, folder, f"Inspecting {title}")
        return joined_arrays(read_shards(stage))


@contextmanager
def reading(config: Config, *, pictures: bool = True) -> Iterator[Run]:
    """A run that publishes nothing, and so may go on beside a job on the same output."""
    with Cluster(config.cluster) as cluster:
        yield Run(config, cluster, pictures=pictures)


@contextmanager
def started(config: Config, command: str, *, pictures: bool = True) -> Iterator[Run]:
    """A run that has the output to itself, on machines that have been shown to suffice."""
    with working_on(config, command) as cluster:
        run = Run(config, cluster, pictures=pictures)
        if isinstance(config.unify.actors, int) and config.unify.actors:
            cluster.require("unify.actors", config.unify.actors)
        if pictures and (not cluster.is_local or config.train.gpu is True):
            cluster.require("train.workers", run.workers, gpu=run.on_gpu)
            cluster.share(config.read_by_workers, config.output)
        yield run
