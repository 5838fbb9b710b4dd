# For a module that has its own data loaders.
_target_: pytorch_lightning.LightningDataModule
