from unidist.commands import ConfigFile, Overrides, Overwrite, command
from unidist.commands.uml import read_sweep_config


@command("unidist uml fetch office.yaml web.contact=you@example.org")
def fetch(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Search the web for images of each class, to validate on."""
    from unidist.uml.report.terminal import print_harvest
    from unidist.uml.stages.fetch import fetch_web_images

    settings = read_sweep_config(config, overrides)
    print_harvest(fetch_web_images(settings, overwrite=overwrite), settings.fetched)
