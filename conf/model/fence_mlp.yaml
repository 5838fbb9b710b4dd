_target_: losslab.models.fence.FenceMLP
hidden: [4, 10, 4]
