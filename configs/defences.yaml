# Every defence against every attack, on the setting of label-flip-cpu. Over an hour on two cores.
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
  rows:
    - {attack: {name: label-flip, clients: 0.4}}
    - {attack: {name: sign-flip, clients: 0.4, scale: 1.0}}
    - {attack: {name: noise, clients: 0.4, sigma: 0.5}}
    - {attack: {name: scaling, clients: 0.4, scale: 10.0}}
    - {attack: {name: alie, clients: 0.4, z: 3.0}}
    - {attack: {name: free-rider, clients: 0.4}}
    - {attack: {name: label-flip, clients: 0.4, start: 11, rounds_on: 8, rounds_off: 3}}
    - {attack: {name: blind-spot, clients: 0.4, budget: 2.0}}
    - {attack: {name: backdoor, clients: 0.4}}
  grid:
    seed: [10]
    edge:
      - fedavg
      - class-audit
      - oracle
      - accuracy-filter
      - {name: fltrust, alpha: 1.0}
      - fedgreed
      - geometric-median
      - {name: centred-clipping, tau: 0.5, iterations: 3}
      - median
      - {name: trimmed-mean, true_attacker_count: true}
      - {name: multikrum, true_attacker_count: true}
