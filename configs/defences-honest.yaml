# With nobody attacking, the default defence beside the plain mean, on data of many kinds.
sweep:
  grid: {seed: [30, 31, 32], edge: [fedavg, class-audit]}
  rows:
    - {data: {name: digits, scoring: 3}, training.epochs: 3}
    - {data: digits, training.epochs: 3, rounds: 200}
    - {data: {name: digits, partition: {name: classes, per_client: 1}}, training.epochs: 3, rounds: 40}
    - {data: {name: digits, partition: {name: classes, per_client: 2}}, training: {epochs: 3, balanced_loss: true}}
    - {data: {name: digits, partition: {name: dirichlet, alpha: 0.1}}, training.epochs: 3, model.batch_norm: true}
    - {data: breastmnist, rounds: 40}
    - {data: retinamnist}
    - {data: {name: nsl-kdd, partition: dirichlet}, topology: {clients: 50, edges: 5}}
    - {data: {name: cifar10, size: 16, limit: 20000, scoring: 1000, partition: {name: classes, per_client: 2}}, topology.clients: 20, training.batch_size: 64}
