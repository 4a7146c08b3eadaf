"""transformers' networks, cut in two: a backbone, which may be frozen, and a transformer, with each layer's output."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d

from unidist.models.detr.edges import Edges

_CLASSIFIER = ("class_labels_classifier.weight", "class_labels_classifier.bias")  # DETR's
_QUERY_NOISE = 0.3  # of the queries' deviation, so that a copy soon finds other objects than its original


class LayerOutputs(NamedTuple):
    """Each layer's output for each of Q queries. The last layer's is the one that counts."""

    logits: Tensor  # (layers, images, Q, C)
    boxes: Tensor  # (layers, images, Q, 4): centre and size, as fractions of the image
    edges: Edges | None = None  # of D-FINE in training, for as many of the last layers as its decoder has


class Network(nn.Module, ABC):
    """`detector` is transformers' model, which this takes over."""

    backbone_parts: tuple[str, ...]  # of `detector.model`

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector

    @abstractmethod
    def encode(self, pixels: Tensor, is_real: Tensor) -> list[Tensor]:
        """Return maps of features, (images, channels, h, w). `is_real` is (images, H, W), and False in the padding."""

    @abstractmethod
    def decode(self, features: Sequence[Tensor], is_real: Tensor, sought: Tensor | None = None) -> LayerOutputs:
        """Run the transformer on the backbone's features. `is_real` is as for `encode`, at any resolution.

        `sought` is (images, C), and False for the classes that should have no say in choosing an image's queries.
        """

    @abstractmethod
    def classifiers(self) -> list[nn.Linear]: ...

    @abstractmethod
    def grow_queries(self, queries: int, image_size: int) -> None:
        """Raise the number of queries. The old ones stay."""

    @property
    @abstractmethod
    def features_per_pixel(self) -> float:
        """How many numbers `encode` gives for each pixel."""

    @property
    def backbone(self) -> list[nn.Module]:
        return [getattr(self.detector.model, part) for part in self.backbone_parts]

    def choose_queries_as(self, other: Self) -> None:
        """Take the queries that another network's classes choose, if classes choose any. This is not saved."""

    def freeze(self) -> None:
        """Leave to learn only what a CPU can train in minutes."""
        for part in self.backbone:
            part.requires_grad_(False)

    def weights(self) -> dict[str, Tensor]:
        """Return the tensors as transformers stores them."""
        return self.detector.state_dict()

    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        self.detector.load_state_dict(tensors)


class _FusedFrozenNorm(DetrFrozenBatchNorm2d):
    """Makes one pass over the features where transformers makes two, which saves a tenth of the time on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        return functional.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias)


class OriginalNetwork(Network):
    """DETR. Its last row stands for no object. That is taken out here, and the other logits are given against it.

    Its encoder always learns: it has been trained to drop what is not in COCO, so no decoder finds a lamp behind it.
    """

    backbone_parts = ("backbone", "position_embedding", "input_projection")

    def __init__(self, detector: Any) -> None:
        super().__init__(detector)
        classifier = detector.class_labels_classifier
        classifier.weight = nn.Parameter((classifier.weight[:-1] - classifier.weight[-1]).detach())
        classifier.bias = nn.Parameter((classifier.bias[:-1] - classifier.bias[-1]).detach())
        for module in detector.modules():
            if isinstance(module, DetrFrozenBatchNorm2d):
                module.__class__ = _FusedFrozenNorm
        # A ResNet learns from its second stage on. transformers means that too, but misspells its own ResNet's stages.
        for name, parameter in detector.model.backbone.named_parameters():
            parameter.requires_grad |= bool(re.search(r"stages\.[123]\.", name))
        detector.model.backbone.to(memory_format=torch.channels_last)

    @property
    def features_per_pixel(self) -> float:
        return self.detector.config.d_model / (16 if self.detector.config.dilation else 32) ** 2

    def encode(self, pixels: Tensor, is_real: Tensor) -> list[Tensor]:
        body = self.detector.model
        features, _ = body.backbone(pixels.contiguous(memory_format=torch.channels_last), is_real)[-1]
        return [body.input_projection(features)]

    def decode(self, features: Sequence[Tensor], is_real: Tensor, sought: Tensor | None = None) -> LayerOutputs:
        body, (grid,) = self.detector.model, features
        is_real = functional.interpolate(is_real[None].float(), grid.shape[2:])[0].bool()
        mask, positions = _attention_mask(is_real), self._positions(grid, is_real)
        encoded = body.encoder(inputs_embeds=_tokens(grid), attention_mask=mask, spatial_position_embeddings=positions)
        queries = body.query_position_embeddings.weight.expand(len(grid), -1, -1)
        decoded = body.decoder(
            inputs_embeds=torch.zeros_like(queries),
            object_queries_position_embeddings=queries,
            encoder_hidden_states=encoded.last_hidden_state,
            encoder_attention_mask=mask,
            spatial_position_embeddings=positions,
            output_hidden_states=self.training,
        )
        earlier = decoded.hidden_states[1:-1] if self.training else ()
        states = torch.stack([*map(body.decoder.layernorm, earlier), decoded.last_hidden_state])
        with torch.autocast(states.device.type, enabled=False):  # bfloat16 would round a box by several pixels.
            boxes = self.detector.bbox_predictor(states.float()).sigmoid()
            return LayerOutputs(self.detector.class_labels_classifier(states.float()), boxes)

    def classifiers(self) -> list[nn.Linear]:
        return [self.detector.class_labels_classifier]

    def grow_queries(self, queries: int, image_size: int) -> None:
        body = self.detector.model
        body.query_position_embeddings = _grown(body.query_position_embeddings, queries)
        self.detector.config.num_queries = queries

    def freeze(self) -> None:
        super().freeze()
        # On so few tokens, a CPU does plain attention quicker than the fused kernel, above all backward.
        self.detector.set_attn_implementation({"": "eager"})
        # The feed-forward weights are three quarters of the transformer. It learns about as well without them.
        for layer in (*self.detector.model.encoder.layers, *self.detector.model.decoder.layers):
            layer.mlp.fc1.weight.requires_grad = layer.mlp.fc2.weight.requires_grad = False

    def weights(self) -> dict[str, Tensor]:
        tensors = super().weights()
        for name in _CLASSIFIER:
            tensors[name] = torch.cat([tensors[name], torch.zeros_like(tensors[name][:1])])
        return tensors

    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        super().load_weights(tensors | {name: tensors[name][:-1] - tensors[name][-1] for name in _CLASSIFIER})

    def _positions(self, features: Tensor, is_real: Tensor) -> Tensor:
        embed = self.detector.model.position_embedding
        return _tokens(embed(shape=features.shape, device=features.device, dtype=torch.float32, mask=is_real))


class RealTimeNetwork(Network):
    """RT-DETR and its heirs. Their images are squeezed into a square, so nothing is padded.

    Their encoder is mostly a pyramid of convolutions, and counts as part of the backbone. Their queries are the cells
    of its output with the best score for any class, so one class's row can change what all others find.
    """

    choosing_rows: Tensor | None  # (classes of another network, channels + 1): their weights, and then their bias

    backbone_parts = ("backbone", "encoder_input_proj", "encoder")

    def __init__(self, detector: Any) -> None:
        super().__init__(detector)
        detector.class_embed = detector.model.decoder.class_embed
        detector.bbox_embed = detector.model.decoder.bbox_embed
        self.register_buffer("choosing_rows", None, persistent=False)

    @property
    def features_per_pixel(self) -> float:
        return sum(self.detector.config.encoder_hidden_dim / stride**2 for stride in self.detector.config.feat_strides)

    def encode(self, pixels: Tensor, is_real: Tensor) -> list[Tensor]:
        body = self.detector.model
        levels = zip(body.encoder_input_proj, body.backbone(pixels, is_real), strict=True)
        return list(body.encoder([project(features) for project, (features, _) in levels]).last_hidden_state)

    def decode(self, features: Sequence[Tensor], is_real: Tensor, sought: Tensor | None = None) -> LayerOutputs:
        levels = [level.float() for level in features]
        with torch.autocast(levels[0].device.type, enabled=False):  # Every layer refines the boxes of the last.
            is_steered = sought is not None or self.choosing_rows is not None
            decoded = self._steered(levels, sought) if is_steered else self._decoded(levels)
        logits = [decoded.enc_topk_logits, *decoded.intermediate_logits.unbind(1)]
        boxes = [decoded.enc_topk_bboxes, *decoded.intermediate_reference_points.unbind(1)]
        has_edges = self.training and self.detector.config.model_type == "d_fine"
        edges = Edges.of(decoded, self.detector.model.decoder) if has_edges else None
        return LayerOutputs(torch.stack(logits), torch.stack(boxes), edges)

    def classifiers(self) -> list[nn.Linear]:
        return [self.detector.model.enc_score_head, *self.detector.class_embed]

    def grow_queries(self, queries: int, image_size: int) -> None:
        body, config = self.detector.model, self.detector.config
        cells = sum((image_size // stride) ** 2 for stride in config.feat_strides)  # Each query is chosen from these.
        config.num_queries = min(queries, cells)
        if config.learn_initial_query:
            body.weight_embedding = _grown(body.weight_embedding, config.num_queries)

    def choose_queries_as(self, other: Self) -> None:
        head = other.detector.model.enc_score_head
        self.choosing_rows = torch.column_stack([head.weight, head.bias]).detach()

    def _decoded(self, levels: list[Tensor]) -> Any:
        # Given the encoder's output, the model takes only the batch's size from `inputs_embeds`.
        return self.detector.model(None, inputs_embeds=levels[0], encoder_outputs=(levels,))

    def _steered(self, levels: list[Tensor], sought: Tensor | None) -> Any:
        """transformers chooses by the logits that it returns. So it gets others, and the true ones are put back."""
        true_logits: list[Tensor] = []

        def steer(_: nn.Module, cells: tuple[Tensor], logits: Tensor) -> Tensor:
            true_logits.append(logits)
            if self.choosing_rows is not None:
                return functional.linear(*cells, self.choosing_rows[:, :-1], self.choosing_rows[:, -1])
            assert sought is not None
            return logits.masked_fill(~sought[:, None], -torch.inf)

        with self.detector.model.enc_score_head.register_forward_hook(steer):
            decoded = self._decoded(levels)
        chosen = decoded.enc_outputs_class.amax(dim=2).topk(self.detector.config.num_queries).indices
        decoded.enc_topk_logits = true_logits[0].take_along_dim(chosen[..., None], dim=1)
        return decoded


NETWORKS: dict[str, type[Network]] = {
    "detr": OriginalNetwork,
    "rt_detr": RealTimeNetwork,
    "rt_detr_v2": RealTimeNetwork,
    "d_fine": RealTimeNetwork,
}


def _grown(queries: nn.Embedding, count: int) -> nn.Embedding:
    """Return the queries, and after them noisy copies up to `count`."""
    old = queries.weight.detach()
    copies = old[torch.arange(count - len(old)) % len(old)]
    copies += _QUERY_NOISE * old.std() * torch.randn_like(copies)
    return nn.Embedding.from_pretrained(torch.cat([old, copies]), freeze=False)


def _tokens(features: Tensor) -> Tensor:
    return features.flatten(2).transpose(1, 2)


def _attention_mask(is_real: Tensor) -> Tensor | None:
    """Without padding there is no mask, which is quicker."""
    return None if len(is_real) == 1 or is_real.all() else is_real.flatten(1)
