from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist run farm.yaml output=s3://bucket/farm")
def run(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Run the whole job, or what is left of it."""
    from unidist.pipeline import jobs
    from unidist.report.terminal import print_run

    settings = read_config(config, overrides)
    result = jobs.run(settings, overwrite=overwrite)
    print_run(result.space, result.metrics, settings.output)
