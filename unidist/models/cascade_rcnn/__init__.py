"""The paper's Cascade R-CNN. The only importer of detectron2."""
