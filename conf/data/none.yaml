# For a module that has its own loaders.
_target_: pytorch_lightning.LightningDataModule
