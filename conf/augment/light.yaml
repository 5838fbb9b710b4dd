# Small crops and no mirroring, which suits digits and letters too. Transforms get and give uint8.
_target_: torchvision.transforms.v2.Compose
transforms:
  - _target_: torchvision.transforms.v2.RandomResizedCrop
    size: ${oc.select:data.size,1}
    scale: [0.8, 1.0]
    ratio: [0.9, 1.11]
