from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist predict farm.yaml")
def predict(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Run every head of the partitioned model on every validation set."""
    from unidist.pipeline import jobs

    folder = jobs.predict(read_config(config, overrides), overwrite=overwrite)
    print(f"Each head's COCO result file for each validation set is in {folder}")
