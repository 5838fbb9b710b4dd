"""LightningDataModules, and the batching and splitting that they share."""
