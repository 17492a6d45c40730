# Flippers that also seize weight: by lying about their example count, or by owning whole edges.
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
edge: {name: class-audit}
server: {name: fedavg}
attack: {name: label-flip, clients: 0.4}
calibrate: true
sweep:
  grid: {seed: [10]}
  rows:
    - {attack.inflate: 100, edge: weighted-fedavg, server: weighted-fedavg}
    - {attack.inflate: 100, edge: class-audit}
    - {attack.inflate: 100, edge: oracle}
    - {attack.clients: 0.0, attack.edges: 0.4, edge: fedavg}
    - {attack.clients: 0.0, attack.edges: 0.4, edge: class-audit}
    - {attack.clients: 0.0, attack.edges: 0.4, edge: class-audit, server: class-audit}
    - {attack.clients: 0.0, attack.edges: 0.4, edge: oracle, server: oracle}
