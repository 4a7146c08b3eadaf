"""The one model: a Cascade R-CNN over any label space."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from detectron2.modeling import FPN
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.backbone.fpn import LastLevelP6P7
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor, nn

from unidist.models.architecture import Architecture
from unidist.models.cascade_rcnn.backbone import build_backbone, group_norm
from unidist.models.cascade_rcnn.heads import POOLED_LEVELS, SigmoidCascade

LOSSES = ("proposal_class", "proposal_box", "class", "box", "mask")
_LEVELS = {"p3": 8, "p4": 16, "p5": 32, "p6": 64, "p7": 128}

warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")  # from detectron2's anchors


@dataclass(frozen=True)
class Example:
    """One training image."""

    pixels: Tensor  # (3, H, W) RGB bytes
    corners: Tensor  # (n, 4)
    classes: Tensor  # (n,), in [0, C)
    rules: Tensor  # (C + 1, C): see `classification_loss`
    masks: Tensor | None = None  # (n, H, W) booleans, all False for an object without a mask
    dataset: int = 0
    name: str = ""


class Prediction(NamedTuple):
    """Before any threshold or NMS."""

    corners: Tensor  # (R, 4)
    logits: Tensor  # (R, stages, C)
    levels: list[Tensor]  # of the pyramid


class CascadeRCNN(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: Architecture, classes: int, *, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        bottom, features, pixels = build_backbone(architecture, pretrained=pretrained)
        width, norm = architecture.pyramid_width, group_norm if architecture.norm == "group" else ""
        self.backbone = FPN(bottom, features, width, norm, LastLevelP6P7(width, width, in_feature="p5"))
        self.proposal_generator = _region_proposer(architecture)
        self.roi_heads = SigmoidCascade(architecture, classes)
        self._blue_first = pixels.blue_first
        self.register_buffer("mean", torch.tensor(pixels.mean).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(pixels.deviation).view(3, 1, 1))

    def forward(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Return the `LOSSES`, each summed over the images; and for the log, each image's class and box loss."""
        device = self.mean.device
        images = self._normalised([example.pixels for example in examples])
        targets = [
            Instances(
                size, gt_boxes=Boxes(own.corners), gt_classes=own.classes, gt_rows=torch.arange(len(own.classes))
            ).to(device)
            for size, own in zip(images.image_sizes, examples, strict=True)
        ]
        rules = [example.rules.to(device) for example in examples]
        masks = [None if example.masks is None else example.masks.to(device) for example in examples]
        features = self.backbone(images.tensor)
        with EventStorage():  # detectron2's parts insist on one
            proposals, means = self.proposal_generator(images, features, targets)
            by_image, mask_loss = self.roi_heads.losses(features, proposals, targets, rules, masks)
        proposal_losses = (means[name] * len(examples) for name in ("loss_rpn_cls", "loss_rpn_loc"))
        return torch.stack([*proposal_losses, *by_image.sum(dim=0), mask_loss]), by_image.detach()

    @torch.inference_mode()
    def predict(self, pixels: Tensor) -> Prediction:
        images = self._normalised([pixels])
        features = self.backbone(images.tensor)
        (proposals,), _ = self.proposal_generator(images, features)
        corners, logits = self.roi_heads.predict(features, proposals)
        usable = corners.isfinite().all(dim=1)
        boxes = Boxes(corners[usable])
        boxes.clip(images.image_sizes[0])
        return Prediction(boxes.tensor, logits[usable], [features[name] for name in POOLED_LEVELS])

    @torch.inference_mode()
    def mask_logits(self, prediction: Prediction, regions: Tensor) -> Tensor:
        """Masks cost the most, so they are made only for the regions that are kept."""
        assert self.roi_heads.mask_head is not None
        return self.roi_heads.mask_head.logits(prediction.levels, [prediction.corners[regions]])

    def _normalised(self, pictures: Sequence[Tensor]) -> ImageList:
        moved = (pixels.to(self.mean.device) for pixels in pictures)
        tensors = [((pixels.flip(0) if self._blue_first else pixels) - self.mean) / self.deviation for pixels in moved]
        return ImageList.from_tensors(tensors, self.backbone.size_divisibility)


def _region_proposer(architecture: Architecture) -> RPN:
    strides = list(_LEVELS.values())
    sizes = [[architecture.anchor_scale * stride * 2 ** (third / 3) for third in range(3)] for stride in strides]
    anchors = DefaultAnchorGenerator(sizes=sizes, aspect_ratios=[0.5, 1.0, 2.0], strides=strides, offset=0.0)
    proposals = (architecture.train_proposals, architecture.test_proposals)
    return RPN(
        in_features=list(_LEVELS),
        head=StandardRPNHead(in_channels=architecture.pyramid_width, num_anchors=anchors.num_anchors[0]),
        anchor_generator=anchors,
        anchor_matcher=Matcher([0.3, 0.7], [0, -1, 1], allow_low_quality_matches=True),
        box2box_transform=Box2BoxTransform((1.0, 1.0, 1.0, 1.0)),
        batch_size_per_image=min(256, 2 * architecture.regions),
        positive_fraction=0.5,
        # Anchors crowd around each object, so a small budget needs a wider first choice.
        pre_nms_topk=tuple(max(count, min(4 * count, 1000)) for count in proposals),
        post_nms_topk=proposals,
    )
