"""A model as one ONNX graph, from an image's bytes to its detections."""

import io
import warnings
from collections.abc import Callable, Mapping

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from unidist.data.table import Arrays
from unidist.models.architecture import Architecture
from unidist.models.crowding import DETECTIONS_PER_OBJECT
from unidist.models.objects import DetectObjects
from unidist.models.pixels import new_sides, resized_size
from unidist.models.protocol import Model
from unidist.scoring import NMS_IOU

_OPSET = 18  # the first whose Resize smooths as Pillow does
_HEADER = f'<ir_version: 8, opset_import: ["" : {_OPSET}]>'  # as torch writes them
_TRACED_SIZE = (500, 375)

# Sides are (height, width). `preprocessing` inserts the nodes from `old_sides` to `new_sides` after the first two.
_BEFORE = """
before (uint8[height, width, 3] image) => (uint8[1, 3, H, W] pixels, float[4] to_image)
<int64[1] batch_axis = {0}, int64[2] leading = {1, 3}, int64[4] xyxy = {1, 0, 1, 0}>
{
    whole_sides = Shape<end=2>(image)
    old_sides = Cast<to=11>(whole_sides)
    whole_new_sides = Cast<to=7>(new_sides)
    shape = Concat<axis=0>(leading, whole_new_sides)
    planes = Transpose<perm=[2, 0, 1]>(image)
    batch = Unsqueeze(planes, batch_axis)
    pixels = Resize<mode="linear", antialias=1, exclude_outside=1>(batch, , , shape)
    ratio = Div(old_sides, new_sides)
    ratios = Gather(ratio, xyxy)
    to_image = Cast<to=1>(ratios)
}
"""
# As `DetectObjects` does. A priority is a score, plus 1 if that is sure, plus 1 if no descendant is sure there too.
_AFTER = f"""
after (float[1, R, 4] corners, float[1, R, S, C] logits, float[4] factors)
    => (float[n, 4] boxes, float[n] scores, int64[n] classes)
<int64[1] axis_0 = {{0}}, int64[1] axis_1 = {{1}}, int64[1] axis_2 = {{2}}, int64 third = {{2}},
 float zero = {{0}}, float unit = {{1}}, float[1] iou = {{{NMS_IOU}}}, int64 per_object = {{{DETECTIONS_PER_OBJECT}}}>
{{
    by_stage = Sigmoid(logits)
    mean = ReduceMean<keepdims=0>(by_stage, axis_2)
    all_scores = Squeeze(mean, axis_0)
    all_corners = Squeeze(corners, axis_0)
    low, high = Split<axis=1, num_outputs=2>(all_corners)
    sides = Sub(high, low)
    area = ReduceProd(sides, axis_1)
    has_area = Greater(area, zero)
    by_region = Where(has_area, all_scores, zero)
    is_sure = Greater(by_region, sure_above)
    sure = Cast<to=1>(is_sure)

    most_sure = ReduceMax<keepdims=0>(sure, axis_1)
    has_sure = Greater(most_sure, zero)
    sure_classes = Compress<axis=0>(sure, has_sure)
    sure_low = Compress<axis=0>(low, has_sure)
    sure_high = Compress<axis=0>(high, has_sure)
    sure_area = Compress(area, has_sure)
    low_column = Unsqueeze(low, axis_1)
    high_column = Unsqueeze(high, axis_1)
    shared_low = Max(low_column, sure_low)
    shared_high = Min(high_column, sure_high)
    signed_sides = Sub(shared_high, shared_low)
    shared_sides = Relu(signed_sides)
    shared = ReduceProd<keepdims=0>(shared_sides, axis_2)
    both_areas = Add(area, sure_area)
    united = Sub(both_areas, shared)
    least_shared = Mul(united, iou)
    is_overlapping = Greater(shared, least_shared)
    overlapping = Cast<to=1>(is_overlapping)
    kinds = Cast<to=1>(is_kind_of)
    sure_ancestors = MatMul(sure_classes, kinds)
    descendants = MatMul(overlapping, sure_ancestors)
    has_descendant = Greater(descendants, zero)
    finest = Where(has_descendant, zero, sure)
    bonus = Add(sure, finest)
    priority = Add(by_region, bonus)

    region_count = Shape<end=1>(priority)
    table_shape = Shape(priority)
    grouped_shape = Concat<axis=0>(region_count, group_count)
    nothing = Expand(zero, grouped_shape)
    group_table = Expand(groups, table_shape)
    grouped = ScatterElements<axis=1, reduction="max">(nothing, group_table, priority)
    transposed = Transpose(grouped)
    by_group = Unsqueeze(transposed, axis_0)
    survivors = NonMaxSuppression(corners, by_group, region_count, iou, floor)

    priorities = GatherND(by_group, survivors)
    stays = Greater(priorities, unit)
    staying = Compress(priorities, stays)
    sure_count = Shape(staying)
    needed_count = Mul(sure_count, per_object)
    wanted_count = Max(limit, needed_count)
    found = Shape(priorities)
    count = Min(found, wanted_count)
    unused, order = TopK(priorities, count)
    best = Gather(survivors, order)
    regions = Gather<axis=1>(best, third)
    best_groups = Gather<axis=1>(best, axis_1)
    in_group = Equal(best_groups, groups)
    their_priorities = Gather(priority, regions)
    candidates = Where(in_group, their_priorities, zero)
    their_classes = ArgMax<axis=1>(candidates)
    their_rows = Gather(by_region, regions)
    score_column = GatherElements<axis=1>(their_rows, their_classes)
    their_scores = Squeeze(score_column, axis_1)

    scores, by_score = TopK(their_scores, count)
    class_column = Gather(their_classes, by_score)
    classes = Squeeze(class_column, axis_1)
    ranked_regions = Gather(regions, by_score)
    their_corners = Gather(all_corners, ranked_regions)
    boxes = Mul(their_corners, factors)
}}
"""


class _Traceable(nn.Module):
    """Makes a function a module, which the tracer needs. `owner` has the weights that it uses."""

    def __init__(self, function: Callable[[Tensor], object], owner: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.model = function, owner

    def forward(self, tensor: Tensor) -> object:
        return self.function(tensor)


def onnx_bytes(model: Model, task: DetectObjects, metadata: Mapping[str, str]) -> bytes:
    """Return the file that does `task` on all classes: from `image` to `boxes`, `scores` and `classes`."""
    network = onnx.compose.add_prefix(_network(model), "network/")
    before, after = preprocessing(model.architecture), postprocessing(task)
    whole = onnx.compose.merge_models(before, network, [("pixels", "network/pixels")])
    links = [("network/corners", "corners"), ("network/logits", "logits"), ("to_image", "factors")]
    whole = onnx.compose.merge_models(whole, after, links, name="detector", producer_name="unidist")
    onnx.helper.set_model_props(whole, dict(metadata))
    return whole.SerializeToString()


def preprocessing(architecture: Architecture) -> onnx.ModelProto:
    """Return the graph from an `image` to the network's `pixels`, and the factors `to_image` that scale boxes back."""
    rule = _Traceable(lambda sides: new_sides(sides, architecture))
    traced = _traced(rule, torch.tensor(_TRACED_SIZE, dtype=torch.float64), "old_sides", ["new_sides"], {})
    before = onnx.parser.parse_model(_HEADER + _BEFORE)
    for position, node in enumerate(traced.graph.node, start=2):
        before.graph.node.insert(position, node)
    return before


def postprocessing(task: DetectObjects) -> onnx.ModelProto:
    """Return the graph from a network's `corners` and `logits` to the detections, whose boxes `factors` scale."""
    constants: Arrays = {
        "floor": np.array([task.score_floor], np.float32),
        "limit": np.array([task.most_per_image], np.int64),
        "sure_above": task.sure_above.astype(np.float32),
        "is_kind_of": task.is_kind_of,
        "groups": task.nms_groups.astype(np.int64),
        "group_count": np.array([task.nms_groups.max() + 1], np.int64),
    }
    after = onnx.parser.parse_model(_HEADER + _AFTER)
    after.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return after


def _network(model: Model) -> onnx.ModelProto:
    width, height = resized_size(_TRACED_SIZE, model.architecture)
    pixels = torch.randint(256, (1, 3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    free_sizes = {} if model.architecture.is_square else {2: "H", 3: "W"}
    free_axes = {"pixels": free_sizes, "corners": {1: "R"}, "logits": {1: "R"}}
    network = _Traceable(lambda pixels: model.predict_batch(pixels.float()), model)
    return _traced(network, pixels, "pixels", ["corners", "logits"], free_axes)


def _traced(
    module: nn.Module, example: Tensor, name: str, outputs: list[str], free_axes: dict[str, dict[int, str]]
) -> onnx.ModelProto:
    buffer = io.BytesIO()
    # The tracer warns of every test on a shape. Whether the file works on other shapes is checked afterwards.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[name],
            output_names=outputs,
            dynamic_axes=free_axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())
