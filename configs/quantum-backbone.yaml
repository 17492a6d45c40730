# The quantum hybrid and its classical twin on a frozen ResNet-18's features of PneumoniaMNIST.
rounds: 25
data:
  name: pneumoniamnist
  partition: {name: iid, amounts: random}
topology: {clients: 5, edges: 0}
model: {name: quantum, backbone: "timm:resnet18.a1_in1k", input_size: 128, qubits: 4, layers: 2}
training: {batch_size: 32, optimizer: adam, lr: 0.002, schedule: cosine, balanced_loss: true}
server: {name: fedavg}
calibrate: false
sweep:
  grid: {seed: [0, 1, 2], model.kind: [hybrid, twin]}
