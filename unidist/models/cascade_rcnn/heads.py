"""Cascade box heads with a sigmoid classifier, and their losses."""

import math
from collections.abc import Iterator

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import CascadeROIHeads, FastRCNNConvFCHead
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional

from unidist.models.architecture import Architecture
from unidist.models.cascade_rcnn.masks import MaskHead

POOLED_LEVELS = {"p3": 8, "p4": 16, "p5": 32}
# For each stage: the IoU that makes a region foreground, and the scale of its box offsets.
STAGES = ((0.5, (10.0, 10.0, 5.0, 5.0)), (0.6, (20.0, 20.0, 10.0, 10.0)), (0.7, (30.0, 30.0, 15.0, 15.0)))
POSITIVE, NEGATIVE, IGNORED = 1, 0, -1
PRIOR = 0.01  # every class's first score, so that background does not swamp the first steps


class Predictor(nn.Module):
    """One row of `cls_score` for each class, none for background; one box for all classes."""

    def __init__(self, width: int, classes: int, transform: Box2BoxTransform) -> None:
        super().__init__()
        self.transform = transform
        self.cls_score = nn.Linear(width, classes)
        self.bbox_pred = nn.Linear(width, 4)
        nn.init.normal_(self.cls_score.weight, std=0.01)
        nn.init.constant_(self.cls_score.bias, math.log(PRIOR / (1 - PRIOR)))
        nn.init.normal_(self.bbox_pred.weight, std=0.001)
        nn.init.zeros_(self.bbox_pred.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.cls_score(features), self.bbox_pred(features)


def classification_loss(logits: Tensor, classes: Tensor, rules: Tensor) -> Tensor:
    """One image's binary cross-entropy, summed over its regions and the classes that are not `IGNORED`.

    Args:
        logits: (R, C).
        classes: (R,), in [0, C]; C is background.
        rules: (C + 1, C): whether a region of each class is `POSITIVE`, `NEGATIVE` or `IGNORED` for each column.
    """
    own = rules[classes]
    losses = functional.binary_cross_entropy_with_logits(logits.float(), (own == POSITIVE).float(), reduction="none")
    return (losses * (own != IGNORED)).sum()


def box_loss(
    offsets: Tensor, regions: Tensor, truth: Tensor, foreground: Tensor, transform: Box2BoxTransform
) -> Tensor:
    """L1 between predicted and true offsets, summed over foreground. All are (R, 4), but `foreground`: (R,)."""
    return (offsets[foreground].float() - transform.get_deltas(regions[foreground], truth[foreground])).abs().sum()


class SigmoidCascade(CascadeROIHeads):
    def __init__(self, architecture: Architecture, classes: int) -> None:
        pool, width = architecture.pool_size, architecture.head_width
        pooled = ShapeSpec(channels=architecture.pyramid_width, height=pool, width=pool)
        super().__init__(
            num_classes=classes,
            batch_size_per_image=architecture.regions,
            positive_fraction=architecture.foreground_share,
            box_in_features=list(POOLED_LEVELS),
            box_pooler=_pooler(architecture, pool),
            box_heads=[FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=[width, width]) for _ in STAGES],
            box_predictors=[Predictor(width, classes, Box2BoxTransform(scale)) for _, scale in STAGES],
            proposal_matchers=[Matcher([iou], [0, 1], allow_low_quality_matches=False) for iou, _ in STAGES],
        )
        self.mask_head = (
            MaskHead(_pooler(architecture, 2 * pool), architecture.pyramid_width) if architecture.masks else None
        )

    def losses(
        self,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances],
        rules: list[Tensor],
        masks: list[Tensor | None],
    ) -> tuple[Tensor, Tensor]:
        """Return each image's class and box loss over all stages, (images, 2); and the summed mask loss.

        The first are divided by the number of regions asked for, not the number found: that is known
        without asking the other workers, and is the same however a batch is split.
        """
        # detectron2 rounds boxes to the features' type, which in bfloat16 would move them by several pixels.
        features = {name: features[name].float() for name in self.box_in_features}
        by_stage, sampled = [], self.label_and_sample_proposals(proposals, targets)
        for stage, (regions, logits, offsets, _) in enumerate(self._stages(features, sampled, targets)):
            counts, transform, by_image = [len(own) for own in regions], self.box_predictor[stage].transform, []
            for own, scores, shifts, rule in zip(
                regions, logits.split(counts), offsets.split(counts), rules, strict=True
            ):
                # detectron2 gives no `gt_boxes` to the regions of an image without objects.
                truth = own.gt_boxes if own.has("gt_boxes") else own.proposal_boxes
                foreground = own.gt_classes < self.num_classes
                boxes = box_loss(shifts, own.proposal_boxes.tensor, truth.tensor, foreground, transform)
                by_image.append(torch.stack([classification_loss(scores, own.gt_classes, rule), boxes]))
            by_stage.append(torch.stack(by_image))
        return torch.stack(by_stage).sum(dim=0) / self.batch_size_per_image, self._mask_loss(features, sampled, masks)

    def _mask_loss(self, features: dict[str, Tensor], sampled: list[Instances], masks: list[Tensor | None]) -> Tensor:
        """On the first stage's foreground regions, where their object has a mask."""
        levels = [features[name] for name in self.box_in_features]
        if self.mask_head is None:
            return torch.zeros((), device=levels[0].device)
        corners, true = [], list[Tensor | None]()
        for own, whole in zip(sampled, masks, strict=True):
            if whole is None or not len(whole):
                corners.append(own.proposal_boxes.tensor[:0])
                true.append(None)
            else:
                chosen = (own.gt_classes < self.num_classes) & whole.flatten(1).any(dim=1)[own.gt_rows]
                corners.append(own.proposal_boxes.tensor[chosen])
                true.append(whole[own.gt_rows[chosen]])
        return self.mask_head.loss(levels, corners, true)

    def predict(self, features: dict[str, Tensor], proposals: Instances) -> tuple[Tensor, Tensor]:
        """Return one image's last boxes, (R, 4) corners, and every stage's logits, (R, stages, C)."""
        stages = list(self._stages(features, [proposals], None))
        return stages[-1][3], torch.stack([logits for _, logits, _, _ in stages], dim=1)

    def _stages(
        self, features: dict[str, Tensor], regions: list[Instances], targets: list[Instances] | None
    ) -> Iterator[tuple[list[Instances], Tensor, Tensor, Tensor]]:
        """Yield each stage's regions, logits, box offsets and refined boxes."""
        levels = [features[name] for name in self.box_in_features]
        image_sizes = [own.image_size for own in regions]
        for stage, predictor in enumerate(self.box_predictor):
            logits, offsets = self._run_stage(levels, regions, stage)
            refined = predictor.transform.apply_deltas(offsets.detach(), _corners(regions))
            yield regions, logits, offsets, refined
            if stage + 1 < self.num_cascade_stages:
                regions = self._create_proposals_from_boxes(refined.split([len(own) for own in regions]), image_sizes)
                if targets is not None:
                    regions = self._match_and_label_boxes(regions, stage + 1, targets)


def _pooler(architecture: Architecture, side: int) -> ROIPooler:
    scales = [1 / stride for stride in POOLED_LEVELS.values()]
    return ROIPooler(side, scales, 2, "ROIAlignV2", canonical_box_size=56 * architecture.anchor_scale)


def _corners(regions: list[Instances]) -> Tensor:
    return torch.cat([own.proposal_boxes.tensor for own in regions])
