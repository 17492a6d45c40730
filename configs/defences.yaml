# `defended`, the oracle and five rivals against every untargeted attack. Half an hour on two cores.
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
  rows:
    - {attack: {name: label-flip, clients: 0.4}}
    - {attack: {name: label-flip, clients: 0.4, start: 11, rounds_on: 8, rounds_off: 3}}
    - {attack: {name: sign-flip, clients: 0.4}}
    - {attack: {name: noise, clients: 0.4}}
    - {attack: {name: scaling, clients: 0.4}}
    - {attack: {name: free-rider, clients: 0.4}}
    - {attack: {name: alie, clients: 0.4, z: 3}}
    - {attack: {name: ipm, clients: 0.4}}
    - {attack: {name: min-max, clients: 0.4}}
    - {attack: {name: blind-spot, clients: 0.4}}
    - {attack: {name: spurious, clients: 0.4}}
  grid:
    seed: [20]
    edge:
      - fedavg
      - {name: class-audit, then: trigger-scan}
      - oracle
      - {name: fltrust, alpha: 1}
      - {name: fedval, baseline: 10}
      - flame
      - {name: centred-clipping, tau: 0.5, iterations: 3}
