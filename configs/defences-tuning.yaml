# The search for the rivals' settings, on a tuning seed. Read the Validation column only.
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
  grid: {seed: [0]}
  rows:
    - {edge: {name: fltrust, alpha: 1}}
    - {edge: {name: fltrust, alpha: 3}}
    - {edge: {name: fedval, baseline: 10}}
    - {edge: {name: fedval, baseline: 0}}
    - {edge: {name: centred-clipping, tau: 0.1, iterations: 3}}
    - {edge: {name: centred-clipping, tau: 0.5, iterations: 3}}
    - {edge: {name: validation-only, passes: 1}, topology.edges: 1}
    - {edge: {name: validation-only, passes: 1, lr_factor: 1}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
    - {edge: {name: validation-only, passes: 2, lr_factor: 1}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
    - {edge: {name: validation-only, passes: 4, lr_factor: 1}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
    - {edge: {name: validation-only, passes: 1, lr_factor: 2}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
    - {edge: {name: validation-only, passes: 2, lr_factor: 2}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
    - {edge: {name: validation-only, passes: 2, lr_factor: 2}, topology.edges: 1, server: fedavg, weight_averaging: 0.9}
    - {edge: {name: validation-only, passes: 4, lr_factor: 2}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
    - {edge: {name: validation-only, passes: 2, lr_factor: 3}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
