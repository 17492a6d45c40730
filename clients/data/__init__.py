"""Data sets, their splits, and how they are shared out among clients."""

DATA_SETS = {
    "digits": "clients.data.sources:digits",
    "cifar10": "clients.data.sources:cifar10",
    "cifar100": "clients.data.sources:cifar100",
    "mnist": "clients.data.sources:mnist",
    "fashion-mnist": "clients.data.sources:fashion_mnist",
    "svhn": "clients.data.sources:svhn",
    "nsl-kdd": "clients.tables.nsl_kdd:nsl_kdd",
}

PARTITIONS = {
    "iid": "clients.data.partitions:iid",
    "classes": "clients.data.partitions:by_classes",
    "dirichlet": "clients.data.partitions:dirichlet",
}
