_target_: losslab.models.fence.Replicas
replicas: 32
hidden: [4, 10, 4]
