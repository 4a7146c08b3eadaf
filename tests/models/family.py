"""Small models of the DETR family with random weights, saved as their makers publish them."""

import torch
import transformers

NAMES = ["apple", "crate", "comet"]
KINDS = ["detr", "rt_detr_v2", "d_fine"]

_LAYERS = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
_HEADS = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "num_queries": 12}
_REAL_TIME = {"encoder_in_channels": [16, 24, 32], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4, "layer_type": "basic"}


def _config(kind):
    shared = _LAYERS | _HEADS | {"id2label": dict(enumerate(NAMES))}
    if kind == "detr":
        return transformers.DetrConfig(backbone_config=transformers.ResNetConfig(**_RESNET), init_std=0.2, **shared)
    backbone = transformers.RTDetrResNetConfig(**_RESNET, out_indices=[2, 3, 4])
    return transformers.AutoConfig.for_model(kind, backbone_config=backbone, **_REAL_TIME, **shared)


def publish_model(kind, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(_config(kind))
    with torch.no_grad():  # As they are built, all queries give one answer.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    processor = transformers.DetrImageProcessor if kind == "detr" else transformers.RTDetrImageProcessor
    processor().save_pretrained(folder)
    return folder
