from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist unify farm.yaml unify.lambda=0.05")
def unify(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Learn the label space, and write the report. Nothing needs to be trained."""
    from unidist.pipeline import jobs
    from unidist.report.terminal import point_to_report, print_label_space

    settings = read_config(config, overrides)
    print_label_space(jobs.unify(settings, overwrite=overwrite), settings.output)
    point_to_report(settings.output)
