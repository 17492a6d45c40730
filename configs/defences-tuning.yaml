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
edge: {name: class-audit}
server: {name: fedavg}
attack: {name: label-flip, clients: 0.6}
calibrate: true
sweep:
  grid: {seed: [0]}
  rows:
    - {edge: {name: centred-clipping, tau: 0.1}}
    - {edge: {name: centred-clipping, tau: 0.5}}
    - {edge: {name: centred-clipping, tau: 2.0}}
    - {edge: {name: centred-clipping, tau: 10.0}}
    - {edge: {name: centred-clipping, tau: 0.5, iterations: 3}}
    - {edge: {name: fltrust, alpha: 0.3}}
    - {edge: {name: fltrust, alpha: 1.0}}
    - {edge: {name: fltrust, alpha: 3.0}}
    - {edge: {name: fltrust, alpha: 10.0}}
    - {edge: fedgreed}
    - {edge: {name: fedgreed, at_most: 2}}
    - {edge: geometric-median}
    - {edge: {name: geometric-median, iterations: 3}}
    - {edge: {name: validation-only, passes: 1}}
    - {edge: {name: validation-only, passes: 2}}
    - {edge: {name: validation-only, passes: 4}}
