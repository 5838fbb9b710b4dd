_target_: losslab_examples.fence.model.Replicas
replicas: 32
hidden: [4, 10, 4]
many_steps: true  # runs a whole epoch per training_step for speed, if settings and hooks allow it
