# Shards the weights across devices (FSDP). The module must shard its layers in `configure_model`.
defaults:
  - default
  - _self_

devices: 2
strategy:
  _target_: pytorch_lightning.strategies.ModelParallelStrategy
  data_parallel_size: ${trainer.devices}  # on several nodes, set it to the number of ranks
  tensor_parallel_size: 1
