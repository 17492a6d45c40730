# Network intrusions in a table, NSL-KDD, with 40% of 50 clients flipping their labels.
rounds: 40
data:
  name: nsl-kdd
  partition: {name: dirichlet, alpha: 0.5}
topology: {clients: 50, edges: 5}
model: {name: mlp}
edge: {name: class-audit}
attack: {name: label-flip, clients: 0.4}
sweep:
  grid: {seed: [20, 21, 22], edge: [fedavg, class-audit, oracle]}
