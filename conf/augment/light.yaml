# Mild random crops and no flips, so it also suits digits and letters.
# Transforms take and return uint8 images.
_target_: torchvision.transforms.v2.Compose
transforms:
  - _target_: torchvision.transforms.v2.RandomResizedCrop
    size: ${oc.select:data.size,1}
    scale: [0.8, 1.0]
    ratio: [0.9, 1.11]
