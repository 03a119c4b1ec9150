# yaml-language-server: $schema=../../schemas/job.json
# Fine-tune a model from the Hugging Face hub on one GPU, in mixed precision. It resumes after a preemption.
# PyPI's torch 2.13.0 is built for CUDA 13.0, which needs a T4 or a later GPU, and NVIDIA driver 580 or later.
# For an older driver, list "--extra-index-url https://download.pytorch.org/whl/cu126" and "torch==2.13.0+cu126".
requirements: ["torch==2.13.0", "transformers==5.27.1"]
command: >-
  python train.py --model ${{ params.model }} --steps ${{ params.steps }} --batch ${{ params.batch }}
  --lr ${{ params.lr }} --precision ${{ params.precision }} --save-every ${{ params.save_every }}
  --checkpoints ${{ outputs.checkpoints }} --out ${{ outputs.model }}
params:
  model: sentence-transformers/all-MiniLM-L6-v2
  steps: 1000
  batch: 64
  lr: 0.0001
  precision: auto # float16 on a GPU, and float32 without one
  save_every: 250
env: {HF_HUB_DISABLE_TELEMETRY: "1", HF_HUB_DISABLE_PROGRESS_BARS: "1"}
outputs: [model, checkpoints]
metrics: {step: '^step (\d+)', loss: '\bloss=(\S+)', accuracy: '\baccuracy=(\S+)'}
max_duration: 1h
