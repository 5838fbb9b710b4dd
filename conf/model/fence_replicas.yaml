_target_: losslab_examples.fence.model.Replicas
replicas: 32
hidden: [4, 10, 4]
many_steps: true  # an epoch in one call, unless a setting or a hook needs Lightning's loop
