"""The DETR family of Hugging Face transformers: DETR itself, RT-DETR, RT-DETRv2 and D-FINE."""
