"""The region proposal network. It does not learn as background what is, or may be, an unlabelled object."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.structures import Boxes
from torch import Tensor
from torchvision.ops import box_iou

from unidist.models.cascade_rcnn.architecture import CascadeArchitecture
from unidist.models.protocol import IGNORED, NEGATIVE, Example

LEVELS = {"p3": 8, "p4": 16, "p5": 32, "p6": 64, "p7": 128}
BACKGROUND_IOU = 0.3  # An anchor that overlaps an object more than this is no background.
_PAPERS_TEST_PROPOSALS = 1000  # It takes as many anchors of each level, too.


class SampledAnchors(NamedTuple):
    """The arguments of detectron2's `RPN.losses`."""

    anchors: list[Boxes]  # by level
    logits: list[Tensor]
    roles: list[Tensor]  # by image
    offsets: list[Tensor]
    truth: list[Tensor]


class RegionProposer(RPN):
    def __init__(self, architecture: CascadeArchitecture) -> None:
        # detectron2's anchors call `meshgrid` in an old way. torch warns of that once in a process: let it be here.
        with warnings.catch_warnings(action="ignore"):
            torch.meshgrid(torch.zeros(1))
        strides = list(LEVELS.values())
        sizes = [[architecture.anchor_scale * stride * 2 ** (third / 3) for third in range(3)] for stride in strides]
        anchors = DefaultAnchorGenerator(sizes=sizes, aspect_ratios=[0.5, 1.0, 2.0], strides=strides, offset=0.0)
        proposals = (architecture.train_proposals, architecture.test_proposals)
        super().__init__(
            in_features=list(LEVELS),
            head=StandardRPNHead(in_channels=architecture.pyramid_width, num_anchors=anchors.num_anchors[0]),
            anchor_generator=anchors,
            anchor_matcher=Matcher([BACKGROUND_IOU, 0.7], [NEGATIVE, IGNORED, 1], allow_low_quality_matches=True),
            box2box_transform=Box2BoxTransform((1.0, 1.0, 1.0, 1.0)),
            batch_size_per_image=min(256, 2 * architecture.regions),
            positive_fraction=0.5,
            # Anchors crowd around each object, so a small budget needs a wider first choice.
            pre_nms_topk=tuple(max(count, min(4 * count, 1000)) for count in proposals),
            post_nms_topk=proposals,
        )
        self.set_test_proposals(architecture.test_proposals)

    def set_test_proposals(self, count: int) -> None:
        """Set the number of proposals in prediction. detectron2 keys both limits by `training`."""
        self.pre_nms_topk[False] = count if count == _PAPERS_TEST_PROPOSALS else 4 * count
        self.post_nms_topk[False] = count

    def losses(self, *sampled: list[Tensor]) -> SampledAnchors:
        """Put the losses off until the box heads have said where unlabelled objects are."""
        return SampledAnchors(*sampled)

    def summed_losses(
        self, sampled: SampledAnchors, examples: Sequence[Example], unlabelled: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return the class and box loss. `unlabelled` holds (R, 4) corners of such objects for each image."""
        corners = Boxes.cat(sampled.anchors).tensor
        for roles, example, objects in zip(sampled.roles, examples, unlabelled, strict=True):
            rows = (roles == NEGATIVE).float().topk(min(self.batch_size_per_image, len(roles))).indices
            is_spared = (box_iou(corners[rows], objects) > BACKGROUND_IOU).any(dim=1)
            if example.ignored is not None:
                is_spared |= example.ignored.hold(corners[rows]).any(dim=1)
            roles[rows] = roles[rows].masked_fill(is_spared & (roles[rows] == NEGATIVE), IGNORED)
        means = super().losses(*sampled)
        return [means[name] * len(examples) for name in ("loss_rpn_cls", "loss_rpn_loc")]
