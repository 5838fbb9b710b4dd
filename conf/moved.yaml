# Old import path -> new one, for a package, a module or a class. A run's config names its classes,
# so add a line when you move one, and earlier runs still open.
losslab.data.fashion_mnist.FashionMNISTData: losslab.images.idx.IdxData
losslab.data.mnist: losslab_examples.mnist.data
losslab.models.mnist: losslab_examples.mnist.model
losslab.models.alexnet: losslab_examples.alexnet.model
losslab.data.fence: losslab_examples.fence.data
losslab.models.fence: losslab_examples.fence.model
losslab.callbacks.fence_figures: losslab_examples.fence.figures
losslab.data.points: losslab_examples.linear.data
losslab.models.linear: losslab_examples.linear.model
losslab.callbacks.loss_grid: losslab_examples.linear.figures
losslab.data.idx: losslab.images.idx
losslab.data.image_folder: losslab.images.folder
losslab.models.pretrained: losslab.images.pretrained
losslab.data.table: losslab.tables.data
losslab.models.table: losslab.tables.model
