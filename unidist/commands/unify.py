from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config
from unidist.console import log


@command("unidist unify farm.yaml unify.lambda=0.05")
def unify(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Compute merge costs, and learn the label space."""
    from unidist.pipeline import jobs
    from unidist.report.terminal import print_label_space

    settings = read_config(config, overrides)
    print_label_space(jobs.unify(settings, overwrite=overwrite), settings.output)
    log.info("`unidist report` with this config shows the merges side by side.")
