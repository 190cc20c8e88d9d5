import flax.linen as nn


def make(classes):
    return Net(classes)


class Net(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, *, train):
        return nn.Dense(self.classes)(nn.relu(nn.Dense(4)(images.reshape(len(images), -1))))
