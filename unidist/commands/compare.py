import json
from dataclasses import asdict

from unidist.commands import AsJson, SpaceFile, command
from unidist.storage import locate


@command("unidist compare runs/farm expert.csv")
def compare(first: SpaceFile, second: SpaceFile, as_json: AsJson = False) -> None:
    """Show how two label spaces differ."""
    from unidist.labelspace.compare import compare as compare_spaces
    from unidist.labelspace.formats.foreign import read_any_label_space
    from unidist.report.terminal import say

    comparison = compare_spaces(read_any_label_space(locate(first)), read_any_label_space(locate(second)))
    if as_json:
        print(json.dumps(asdict(comparison), indent=2))
        return
    for file, pairs, labels in zip((first, second), comparison.pairs_only_in, comparison.labels_only_in, strict=True):
        if pairs:
            say(f"Merged only in {file}:", *(f"  {one} + {other}" for one, other in pairs))
        if labels:
            say(f"Labels only in {file}: {', '.join(labels)}")
    for file, classes, merged in zip((first, second), comparison.classes, comparison.merged_pairs, strict=True):
        say(f"{file}: {classes} classes, {merged} merged pairs.")
    say(f"They share {comparison.shared_pairs} merged pairs.")
