# The class audit, its rivals and the oracle against label flippers, on seeds never tuned on.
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
  grid: {seed: [10, 11, 12]}
  rows:
    - {attack.clients: 0.6, edge: fedavg}
    - {attack.clients: 0.6, edge: class-audit}
    - {attack.clients: 0.6, edge: oracle}
    - {attack.clients: 0.6, edge: accuracy-filter}
    - {attack.clients: 0.6, edge: {name: fltrust, alpha: 1.0}}
    - {attack.clients: 0.6, edge: fedgreed}
    - {attack.clients: 0.6, edge: geometric-median}
    - {attack.clients: 0.6, edge: {name: centred-clipping, tau: 0.5, iterations: 3}}
    - {attack.clients: 0.6, edge: median}
    - {attack.clients: 0.6, edge: {name: trimmed-mean, true_attacker_count: true}}
    - {attack.clients: 0.6, edge: {name: multikrum, true_attacker_count: true}}
    - {attack.clients: 0.6, edge: {name: validation-only, passes: 4}}
    - {attack.clients: 0.4, edge: oracle}
    - {attack.clients: 0.4, edge: class-audit}
    - {attack.clients: 0.2, edge: oracle}
    - {attack.clients: 0.2, edge: class-audit}
    - {attack.clients: 0.0, edge: fedavg}
    - {attack.clients: 0.0, edge: class-audit}
