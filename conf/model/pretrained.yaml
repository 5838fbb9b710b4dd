_target_: losslab.images.pretrained.Pretrained
name: resnet18.a1_in1k  # any of timm's
pretrained: true  # from the Hugging Face hub; or a file of weights, or false
freeze_epochs: 0  # in which only the new last layer trains
backbone_lr_scale: 1.0  # the other layers' rate, as a share of optimizer.lr
class_weights: null  # balanced makes each class count the same in the loss
