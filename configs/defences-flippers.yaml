# Rivals at the edges of `defended`, with the same help from the server, against 60% flippers.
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
    seed: [30, 31, 32]
    edge:
      - fedavg
      - accuracy-filter
      - {name: fltrust, alpha: 1}
      - {name: fedval, baseline: 10}
      - flame
      - fedgreed
      - geometric-median
      - {name: centred-clipping, tau: 0.5, iterations: 3}
      - median
      - {name: multikrum, true_attacker_count: true}
      - validation-only
