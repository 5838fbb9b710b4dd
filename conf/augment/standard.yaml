# Crops and mirror images, for photographs. Transforms get and give uint8.
_target_: torchvision.transforms.v2.Compose
transforms:
  - _target_: torchvision.transforms.v2.RandomResizedCrop
    size: ${oc.select:data.size,1}
    scale: [0.5, 1.0]
  - _target_: torchvision.transforms.v2.RandomHorizontalFlip
