"""The verbs that use a trained model: `evaluate`, `predict`, `export` and `surface`."""
