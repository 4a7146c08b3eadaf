from unidist.commands import ConfigFile, Overrides, Overwrite, command
from unidist.commands.uml import read_sweep_config


@command("unidist uml sweep office.yaml search.method=optuna")
def sweep(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Search UML's settings, and keep the metric that validates best, UML's or a baseline's."""
    from unidist.uml.report.terminal import print_sweep
    from unidist.uml.stages.sweep import sweep

    settings = read_sweep_config(config, overrides)
    print_sweep(sweep(settings, overwrite=overwrite), settings.output)
