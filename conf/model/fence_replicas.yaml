_target_: losslab_examples.fence.model.Replicas
replicas: 32
hidden: [4, 10, 4]
