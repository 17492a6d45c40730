# A linear head on a frozen ResNet-18, with 60% flippers and only 200 trusted CIFAR-10 images.
rounds: 30
data:
  name: cifar10
  limit: 12000
  validation: 0.02
  scoring: 200
  partition: {name: classes, per_client: 2}
topology: {clients: 50, edges: 5}
model: {name: "timm:resnet18.a1_in1k", train: head, input_size: 128}
training: {batch_size: 32, lr: 0.02}
edge: {name: class-audit}
server: {name: server-momentum, mu: 0.7, eta: 3}
attack: {name: label-flip, clients: 0.6}
sweep:
  grid: {seed: [20, 21, 22], edge: [fedavg, validation-only, class-audit, oracle]}
