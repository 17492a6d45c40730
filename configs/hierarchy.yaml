# What edges save and cost: flat against tiered, with the same local training in every row.
data:
  name: cifar10
  size: 16
  scoring: 1000
  limit: 20000
  partition: {name: classes, per_client: 2}
rounds: 100
topology: {clients: 50, edges: 5}
training: {epochs: 1, batch_size: 64, lr: 0.02, momentum: 0.9, weight_decay: 5e-4}
edge: fedavg
server: fedavg
network:
  client: {mbps: 20, latency_ms: 30}
  edge: {mbps: 1000, latency_ms: 5}
  server: {mbps: 100}
sweep:
  grid: {seed: [0, 1, 2]}
  rows:
    - {topology.edges: 0}
    - {topology.edge_rounds: 1}
    - {topology.edge_rounds: 2, rounds: 50}
    - {topology.edge_rounds: 5, rounds: 20}
