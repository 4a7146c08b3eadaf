from collections import Counter

from unidist.commands import ConfigFile, Overrides, Overwrite, command, read_config


@command("unidist audit farm.yaml")
def audit(config: ConfigFile, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """List the boxes that are likely wrong or missing, and show them in the report."""
    from unidist.pipeline import jobs, results
    from unidist.report.terminal import point_to_report, print_table, say

    settings = read_config(config, overrides)
    found = jobs.audit(settings, overwrite=overwrite)
    kinds = ("wrong-label", "missing-box", "bad-box")
    counts = Counter[tuple[str, str]]((issue.dataset, issue.kind) for issue in found.issues)
    rows = [[name, *(str(counts[name, kind]) for kind in kinds)] for name in settings.datasets]
    print_table(["data set", *kinds], rows, text_columns=1)
    say(*found.notes, f"The likeliest come first in {settings.output / results.LABEL_ISSUES}")
    point_to_report(settings.output)
