from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist tune farm.yaml tune.trials=9")
def tune(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Search the detector's training settings, and write the config that validates best."""
    from unidist.pipeline import jobs, results
    from unidist.report.terminal import print_table, say
    from unidist.tuning.page import TEXT_COLUMNS, trial_table

    settings = read_config(config, overrides)
    tuning = jobs.tune(settings, overwrite=overwrite)
    header, rows = trial_table(tuning)
    print_table(header, rows.values(), TEXT_COLUMNS)
    say(
        tuning.verdict,
        f"To publish that model, with no more training: unidist run {settings.output / results.TUNED_CONFIG}",
        f"Open {settings.output / results.TUNING_PAGE}",
    )
