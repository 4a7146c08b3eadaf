"""`train.preset: auto`, which follows the hardware once and is then recorded, so that any machine finds the run."""

import json
from typing import Any

from unidist.config import Config
from unidist.console import log
from unidist.models import MODEL, WEIGHTS
from unidist.models.family import family_named, stored_family_name
from unidist.parsing.json_files import json_bytes
from unidist.pipeline.workspace import Workspace
from unidist.state.stage import checksum, read_manifests

_FILE = "preset.json"


def resolve_preset(workspace: Workspace, config: Config, *, trains: bool) -> Config:
    """Return the config with the output's preset in place of `auto`. Only a command that `trains` chooses one."""
    if config.train.preset != "auto":
        return config
    preset = _preset_in_use(workspace)
    if trains:
        suited = "full" if workspace.on_gpu else "small"
        if preset not in (None, suited):
            log.warning(
                "This output keeps its `%s` preset. To suit this hardware, set train.preset=%s.", preset, suited
            )
        preset = preset or suited
    train = config.train.model_copy(update={"preset": preset or "auto"})
    return config.model_copy(update={"train": train})


def record_preset(workspace: Workspace, preset: str) -> None:
    """Note the preset of an output's first training, so that another machine resumes it."""
    stage = workspace.stage("preset", version=1)
    if preset in ("small", "full") and not stage.done:
        stage.finish({_FILE: json_bytes({"preset": preset})})


def _preset_in_use(workspace: Workspace) -> str | None:
    """Return the preset of the published model; or else the recorded one, or that of any finished model."""
    stage = workspace.stage("preset", version=1)
    recorded = [json.loads(stage.read(_FILE))["preset"]] if stage.done else []
    by_weights = {
        manifest.files[WEIGHTS].sha256: preset
        for name in ("unified", "partitioned", "rows")
        for manifest in read_manifests(workspace.output, name)
        if "recipe" in manifest.inputs and (preset := _preset_of(manifest.inputs))
    }
    presets = [*recorded, *by_weights.values()]
    if len(set(presets)) > 1 and (published := (workspace.output / MODEL / WEIGHTS).read_if_present()):
        return by_weights.get(checksum(published), presets[0])
    return presets[0] if presets else None


def _preset_of(training: dict[str, Any]) -> str | None:
    family = training.get("family") or stored_family_name(training["recipe"]["architecture"])
    return family_named(family).preset_of(training["recipe"])
