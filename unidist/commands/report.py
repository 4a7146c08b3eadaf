from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist report farm.yaml")
def report(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Write report.html on the published results, and show the classes."""
    from unidist.pipeline import jobs
    from unidist.report.terminal import print_run

    settings = read_config(config, overrides)
    result = jobs.report(settings, overwrite=overwrite)
    print_run(result.space, result.metrics, settings.output)
