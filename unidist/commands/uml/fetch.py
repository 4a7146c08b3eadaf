from unidist.commands import ConfigFile, Overrides, command
from unidist.commands.uml import read_sweep_config


@command("unidist uml fetch office.yaml web.contact=you@example.org")
def fetch(config: ConfigFile, overrides: Overrides = None) -> None:
    """Search the web for images of each class, to validate on."""
    from unidist.uml.report.terminal import print_harvest
    from unidist.uml.stages.fetch import fetch_web_images

    print_harvest(*fetch_web_images(read_sweep_config(config, overrides)))
