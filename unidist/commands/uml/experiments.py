from unidist.commands import ConfigFile, Overrides, Overwrite, command
from unidist.commands.uml import read_sweep_config


@command("unidist uml experiments office.yaml experiments.sizes=[10,20]")
def experiments(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Repeat the paper's experiments on the config's examples, with plots."""
    from unidist.uml.report.terminal import print_experiments
    from unidist.uml.stages.experiments import run_experiments

    settings = read_sweep_config(config, overrides)
    print_experiments(run_experiments(settings, overwrite=overwrite), settings.output, settings.web.domain)
