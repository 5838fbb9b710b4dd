_target_: toy.ToyImages
size: 8
channels: 1
batch_size: 8
num_workers: 0
