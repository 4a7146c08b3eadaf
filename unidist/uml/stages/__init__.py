"""The steps of the metric-learning job: fetching, features, the sweep, the experiments and classifying."""
