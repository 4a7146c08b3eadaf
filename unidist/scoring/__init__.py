"""Matching detections to ground truth, and average precision. `kernels` imports numba."""

NMS_IOU = 0.5  # of the detector, and so of every merged detector that a cost stands for
USUAL_THRESHOLD = 0.5  # for a score, where none could be chosen
