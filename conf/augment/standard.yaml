# Random crops and horizontal flips, for photographs. Transforms take and return uint8 images.
_target_: torchvision.transforms.v2.Compose
transforms:
  - _target_: torchvision.transforms.v2.RandomResizedCrop
    size: ${oc.select:data.size,1}
    scale: [0.5, 1.0]
  - _target_: torchvision.transforms.v2.RandomHorizontalFlip
