# The setting of label-flip-cpu with 60% flippers, under every stage of Hedgerow's defence.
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
  grid: {seed: [30, 31, 32]}
  rows:
    - {edge: fedavg, server: fedavg, weight_averaging: 0}
    - {}
    - {edge: oracle}
    - # No clients at all, at the best settings that defences-tuning found.
      {edge: {name: validation-only, passes: 1, lr_factor: 2}, topology.edges: 1, server: fedavg, weight_averaging: 0.8}
