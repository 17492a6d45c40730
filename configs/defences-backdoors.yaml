# Backdoors of several shapes against `defended`, the oracle and FLAME.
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
attack: {name: label-flip, clients: 0.4}
sweep:
  grid:
    seed: [20]
    edge: [oracle, {name: class-audit, then: trigger-scan}, flame]
  rows:
    - {attack: {name: backdoor, clients: 0.4}}
    - {attack: {name: backdoor, clients: 0.1, target: 7, size: 2, place: [3, 10]}}
    - {attack: {name: backdoor, clients: 0.4, target: 4, size: 4, place: [9, 0]}}
    - {attack: {name: backdoor, clients: 0.1, target: 9, scale: 10}}
    - {attack: {name: backdoor, clients: 0.4, target: 2, size: 4, pieces: 4}}
    - {attack: {name: backdoor, clients: 0.4, blend: 0.2}}
