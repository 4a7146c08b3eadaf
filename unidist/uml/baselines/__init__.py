"""The metric learners that the paper compares UML with, as scikit-learn transformers."""
