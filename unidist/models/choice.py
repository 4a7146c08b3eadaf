"""Which model `unidist init` suggests for some data sets on this machine, and why."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from unidist.data.names import spelling_of
from unidist.data.table import Annotations
from unidist.models.resolution import resolutions_for
from unidist.storage import locate

CPU_MODEL, GPU_MODEL = "facebook/detr-resnet-50", "PekingU/rtdetr_v2_r50vd"

_LARGEST_UNTILED = 800  # pixels: a quarter more than `GPU_MODEL` sees of any image
_WORTH_A_TEACHER = 1 / 3  # of the labels. Prediction then runs a second network.
_COCO_NAMES = """
    person bicycle car motorcycle airplane bus train truck boat trafficlight firehydrant stopsign parkingmeter bench
    bird cat dog horse sheep cow elephant bear zebra giraffe backpack umbrella handbag tie suitcase frisbee skis
    snowboard sportsball kite baseballbat baseballglove skateboard surfboard tennisracket bottle wineglass cup fork
    knife spoon bowl banana apple sandwich orange broccoli carrot hotdog pizza donut cake chair couch pottedplant bed
    diningtable toilet tv laptop mouse remote keyboard cellphone microwave oven toaster sink refrigerator book clock
    vase scissors teddybear hairdrier toothbrush
"""


class ModelChoice(NamedTuple):
    reason: str
    lines: list[str]  # of a config's `train` section


def choose_model(splits: Sequence[Annotations]) -> ModelChoice:
    """Choose by a split of each data set. With a GPU, those need their images' sizes."""
    if has_gpu():
        return _for_a_gpu(splits)
    names = [label.name for split in splits for label in split.labels]
    lines = ["family: dense"]
    known = sum(spelling_of(name) in _COCO_NAMES.split() for name in names)
    if known and known >= _WORTH_A_TEACHER * len(names):
        lines.append(
            f"model: {CPU_MODEL}  # It knows {known} of the {len(names)} labels by name, and helps with those."
        )
    if _has_bfloat16_units():
        lines.append("precision: bfloat16  # This CPU computes in it. For one without AVX512-BF16, take the line out.")
    return ModelChoice("This machine has no GPU, so a small head is trained on a frozen foundation model.", lines)


def _for_a_gpu(splits: Sequence[Annotations]) -> ModelChoice:
    side = max((side for _, side in resolutions_for(splits, 1)), default=0)
    if side > _LARGEST_UNTILED:
        reason = f"This machine has a GPU, and small objects call for {side} pixels, so a model that tiles is trained."
        return ModelChoice(reason, ["family: dense", _precision_on_gpu()])
    reason = "This machine has a GPU, so all of a trained real-time detector is fine-tuned."
    return ModelChoice(reason, [f"model: {GPU_MODEL}", _precision_on_gpu()])


def _precision_on_gpu() -> str:
    import torch

    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "precision: bfloat16  # For a GPU older than Ampere, write float16."
    return "precision: float16  # This GPU does not compute in bfloat16."


def _has_bfloat16_units() -> bool:
    return b"avx512_bf16" in (locate("/proc/cpuinfo").read_if_present() or b"")


def has_gpu() -> bool:
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()
