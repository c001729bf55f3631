# Nodes of eight H100s, with the project installed in a virtual environment that they can see.
partition: gpu
account: my-lab
gpus_per_node: 8
gpu_type: h100
cpus_per_gpu: 12
memory_per_gpu: 100G
time_limit: 24h
price_per_gpu_hour: 2.50
setup:
  - module load cuda gcc
