"""Model factories. Each imports PyTorch only when called, so that checking a config is quick."""

MODELS = {
    "cnn": "clients.models.cnn:cnn",
    "mlp": "clients.models.mlp:mlp",
    "resnet18": "clients.models.resnet:resnet18",
    "resnet56": "clients.models.resnet:resnet56",
    "quantum": "clients.quantum.model:QuantumModel",
}
