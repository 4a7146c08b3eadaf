from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist evaluate farm.yaml")
def evaluate(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Score the finished models on every validation and test split."""
    from unidist.pipeline import jobs
    from unidist.report.terminal import print_run

    settings = read_config(config, overrides)
    result = jobs.evaluate(settings, overwrite=overwrite)
    print_run(result.space, result.metrics, settings.output)
