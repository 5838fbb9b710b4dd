_target_: losslab.images.pretrained.Pretrained
name: resnet18.a1_in1k  # any model name from the timm library
pretrained: true  # true (download from the Hugging Face Hub), the path of a weights file, or false
freeze_epochs: 0  # initial epochs in which only the new last layer trains
backbone_lr_scale: 1.0  # the learning rate of all other layers, as a fraction of optimizer.lr
class_weights: null  # balanced makes each class count the same in the loss
