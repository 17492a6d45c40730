# Attacks that go around the audit of parameters: counts, whole edges and BatchNorm statistics.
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
  grid: {seed: [20]}
  rows:
    - {attack.inflate: 100, edge: weighted-fedavg, server: weighted-fedavg}
    - {attack.inflate: 100}
    - {attack.clients: 0, attack.edges: 0.4, edge: fedavg, server: fedavg}
    - {attack.clients: 0, attack.edges: 0.4}
    - {attack.clients: 0, attack.edges: 0.4, edge: oracle, server.name: oracle, server.then: {name: server-training, then: {name: server-momentum, mu: 0.7, eta: 5}}}
    - {attack.name: buffers, model.batch_norm: true, edge: fedavg, server: fedavg}
    - {attack.name: buffers, model.batch_norm: true}
    - {attack.name: buffers, model.batch_norm: true, edge: oracle}
