from unidist.commands import ConfigFile, Overrides, command
from unidist.commands.uml import read_sweep_config


@command("unidist uml sweep office.yaml search.method=optuna")
def sweep(config: ConfigFile, overrides: Overrides = None) -> None:
    """Search UML's settings, and keep the metric that validates best, UML's or a baseline's."""
    from unidist.uml.report.terminal import print_findings
    from unidist.uml.stages.sweep import sweep

    settings = read_sweep_config(config, overrides)
    print_findings(sweep(settings), settings.output)
