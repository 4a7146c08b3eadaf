"""A model as one ONNX graph, from an image's bytes to its detections."""

import io
import warnings
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn

from unidist.models.architecture import LONGEST_SIDE
from unidist.models.pixels import resized_size
from unidist.models.protocol import Model
from unidist.models.tasks import SCORED_FLOOR, SCORED_PER_IMAGE
from unidist.scoring import NMS_IOU

_OPSET = 18  # the first whose Resize smooths as Pillow does
_TRACED_SIZE = (500, 375)

# As `resized_size` does. Sizes are (height, width).
_KEEPING_SHAPE = f"""
    one = Constant<value=double[1] {{1}}>()
    widest = Constant<value=double[1] {{{LONGEST_SIDE}}}>()
    most = Mul(wanted, widest)
    shortest = ReduceMin(size)
    longest = ReduceMax(size)
    by_shortest = Div(wanted, shortest)
    by_longest = Div(most, longest)
    scale = Min(by_shortest, by_longest)
    scaled = Mul(size, scale)
    rounded = Round(scaled)
    new_size = Max(rounded, one)
"""
_SQUARE = "new_size = Concat<axis=0>(wanted, wanted)"
_BEFORE = """
before (uint8[height, width, 3] image) => (uint8[1, 3, H, W] pixels, float[4] to_image)
<double[1] wanted = {{{wanted}}}, int64[1] batch_axis = {{0}},
 int64[2] leading = {{1, 3}}, int64[4] xyxy = {{1, 0, 1, 0}}>
{{
    whole_size = Shape<end=2>(image)
    size = Cast<to=11>(whole_size)
    {new_size}
    whole_new_size = Cast<to=7>(new_size)
    shape = Concat<axis=0>(leading, whole_new_size)
    planes = Transpose<perm=[2, 0, 1]>(image)
    batch = Unsqueeze(planes, batch_axis)
    pixels = Resize<mode="linear", antialias=1, exclude_outside=1>(batch, , , shape)
    ratio = Div(size, new_size)
    ratios = Gather(ratio, xyxy)
    to_image = Cast<to=1>(ratios)
}}
"""
# As `Detect` does.
_AFTER = f"""
after (float[1, R, 4] corners, float[1, R, S, C] logits, float[4] factors)
    => (float[n, 4] boxes, float[n] scores, int64[n] classes)
<int64[1] stage_axis = {{2}}, int64[1] limit = {{{SCORED_PER_IMAGE}}}, float[1] iou = {{{NMS_IOU}}},
 float[1] floor = {{{SCORED_FLOOR}}}, int64 first = {{0}}, int64 second = {{1}}, int64 third = {{2}}>
{{
    by_stage = Sigmoid(logits)
    by_region = ReduceMean<keepdims=0>(by_stage, stage_axis)
    by_class = Transpose<perm=[0, 2, 1]>(by_region)
    survivors = NonMaxSuppression(corners, by_class, limit, iou, floor)
    their_scores = GatherND(by_class, survivors)
    found = Shape(their_scores)
    count = Min(found, limit)
    scores, order = TopK(their_scores, count)
    best = Gather(survivors, order)
    classes = Gather<axis=1>(best, second)
    regions = Gather<axis=1>(best, third)
    all_corners = Gather(corners, first)
    their_corners = Gather(all_corners, regions)
    boxes = Mul(their_corners, factors)
}}
"""


class _Answering(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.answer(pixels.float())


def onnx_bytes(model: Model, metadata: Mapping[str, str]) -> bytes:
    """Return the file. Its input is `image`, and its outputs `boxes`, `scores` and `classes`."""
    architecture = model.architecture
    network = onnx.compose.add_prefix(_traced(model), "network/")
    header = f'<ir_version: {network.ir_version}, opset_import: ["" : {_OPSET}]>'
    new_size = _SQUARE if architecture.is_square else _KEEPING_SHAPE
    resizing = _BEFORE.format(wanted=architecture.image_size, new_size=new_size)
    before, after = (onnx.parser.parse_model(header + text) for text in (resizing, _AFTER))
    whole = onnx.compose.merge_models(before, network, [("pixels", "network/pixels")])
    links = [("network/corners", "corners"), ("network/logits", "logits"), ("to_image", "factors")]
    whole = onnx.compose.merge_models(whole, after, links, name="detector", producer_name="unidist")
    onnx.helper.set_model_props(whole, dict(metadata))
    return whole.SerializeToString()


def _traced(model: Model) -> onnx.ModelProto:
    width, height = resized_size(_TRACED_SIZE, model.architecture)
    pixels = torch.randint(256, (1, 3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    free_sizes = {} if model.architecture.is_square else {2: "H", 3: "W"}
    buffer = io.BytesIO()
    # The tracer warns of every test on a shape. Whether the file works on other shapes is checked afterwards.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Answering(model).eval(),
            (pixels,),
            buffer,  # type: ignore[arg-type]
            input_names=["pixels"],
            output_names=["corners", "logits"],
            dynamic_axes={"pixels": free_sizes, "corners": {1: "R"}, "logits": {1: "R"}},
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())
