_target_: losslab_examples.fence.model.FenceMLP
hidden: [4, 10, 4]
