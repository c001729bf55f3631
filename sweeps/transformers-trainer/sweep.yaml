# transformers' Trainer in place of our loop, with progress, resuming and branching.
#   pip install transformers accelerate
#   scaling data builtin:python --out runs/python
#   scaling submit sweeps/transformers-trainer/sweep.yaml --out runs/transformers --wait
name: transformers-trainer
data: ../../runs/python
model: {context: 64}
command: >-
  torchrun train.py --data {data} --vocab-size {vocab_size} --context {context}
  --width {width} --depth {depth} --heads {heads} --ff-width {ff_width}
  --seed {seed} --lr {lr} --beta2 {beta2} --batch-tokens {batch_tokens}
  --steps {steps} --warmup-steps {warmup_steps} --branch-step {branch_step}
  --folder {folder} --branch-from {branch_from} --branch-to {branch_to}
  --progress {progress} --result {result}
grid:
  params: [20K, 50K, 120K]
  tokens: [250K, 500K, 1M]
