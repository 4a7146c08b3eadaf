"""Training a detector: the loop, its recipe, sampling and checkpoints. `recipe` and `settings` need no torch."""

# What a training leaves in its folder, besides the model.
LOSS_CURVE = "losses.csv"
VALIDATION_CURVE = "validation.csv"
EVENTS = "events.out.tfevents"  # how the names of TensorBoard's files begin
BEST = "best"
CHECKPOINTS = "checkpoints"
