"""What stands before and after a run: a first config, the demo, scores, exports, detections and the status."""
