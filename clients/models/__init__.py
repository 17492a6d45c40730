"""Model factories. Importing one does not import PyTorch, so that its options check at once."""

MODELS = {
    "cnn": "clients.models.cnn:cnn",
    "mlp": "clients.models.mlp:mlp",
    "resnet18": "clients.models.resnet:resnet18",
    "resnet56": "clients.models.resnet:resnet56",
    "quantum": "clients.quantum.model:QuantumModel",
}
