"""`train.preset: auto`, which follows the hardware once and is then recorded, so that any machine finds the run."""

import json
from typing import Any

from unidist.config import Config
from unidist.console import log
from unidist.models import MODEL, WEIGHTS
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import checksum, read_manifests
from unidist.storage import Location

_FILE = "preset.json"


def resolve_preset(workspace: Workspace, config: Config, *, trains: bool) -> Config:
    """Return the config with the output's preset in place of `auto`. Only a command that `trains` chooses one."""
    if config.train.preset != "auto":
        return config
    stage = workspace.stage("preset", version=1)
    preset = json.loads(stage.read(_FILE))["preset"] if stage.done else _preset_of_finished_models(workspace.output)
    if trains:
        suited = "full" if workspace.on_gpu else "small"
        preset = preset or suited
        if preset != suited:
            log.warning(
                "This output was begun with the `%s` preset, and keeps it. train.preset=%s suits this hardware.",
                preset,
                suited,
            )
        if not stage.done:
            stage.finish({_FILE: json_bytes({"preset": preset})})
    train = config.train.model_copy(update={"preset": preset or "auto"})
    return config.model_copy(update={"train": train})


def _preset_of_finished_models(output: Location) -> str | None:
    """Return the preset of the published model, or else of any, in an output that has no record of one."""
    manifests = [manifest for name in ("unified", "partitioned", "rows") for manifest in read_manifests(output, name)]
    presets = {
        manifest.files[WEIGHTS].sha256: preset
        for manifest in manifests
        if "recipe" in manifest.inputs and (preset := _preset_of(manifest.inputs["recipe"]))
    }
    if len(set(presets.values())) > 1 and (published := (output / MODEL / WEIGHTS).read_if_present()):
        return presets.get(checksum(published), "full")
    return next(iter(presets.values()), None)


def _preset_of(recipe: dict[str, Any]) -> str | None:
    """Tell the two presets that `auto` stands for by parts of a stored recipe that no setting changes."""
    if recipe["sizes"] is not None:
        return "full"
    return "small" if recipe["architecture"]["pyramid_width"] >= 64 else None
