# The class audit's constants away from where they were set: other partitions, data and models.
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
  grid: {seed: [10, 11, 12], edge: [oracle, class-audit]}
  rows:
    - {data.partition: {name: dirichlet, alpha: 0.3}}
    - {data.partition: iid}
    - data: {name: pneumoniamnist, partition: {name: iid, amounts: random}}
      topology: {clients: 10, edges: 2}
      model: quantum
      training: {batch_size: 32, lr: 0.01}
