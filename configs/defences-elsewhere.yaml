# `defended` beside the oracle with 80% flippers, and with BatchNorm and long local training.
rounds: 40
data:
  name: cifar10
  size: 16
  validation: 0.1
  scoring: 1000
  partition: {name: classes, per_client: 2}
topology: {clients: 50, edges: 5}
model: {name: cnn}
training: {epochs: 1, batch_size: 64, lr: 0.02, momentum: 0.9, weight_decay: 5e-4}
edge: {name: class-audit, then: trigger-scan}
server:
  name: class-audit
  then: {name: server-training, then: {name: server-momentum, mu: 0.7, eta: 5}}
weight_averaging: 0.7
attack: {name: label-flip, clients: 0.6}
sweep:
  grid:
    edge: [oracle, {name: class-audit, then: trigger-scan}]
  rows:
    - {seed: 20, attack.clients: 0.8}
    - {seed: 21, attack.clients: 0.8}
    - {seed: 22, attack.clients: 0.8}
    - &batch-norm
      seed: 23
      rounds: 25
      data.limit: 15000
      model: {name: cnn, batch_norm: true, channels: [16, 32, 32]}
      training.epochs: 5
      training.lr: 0.05
    - {<<: *batch-norm, seed: 24}
    - {<<: *batch-norm, seed: 25}
