_target_: pytorch_lightning.Trainer
max_epochs: null # set by the model's YAML
accelerator: auto # cpu or cuda
devices: 1
precision: auto # 32-true, or bf16-mixed for CNN-BDER and its family on a device that has bfloat16
# Each takes a _target_ with its arguments, or a list of them. They are instantiated for each fold.
callbacks: null
logger: false
# The study has its own progress display, curves and records.
enable_checkpointing: false
enable_progress_bar: false
enable_model_summary: false
num_sanity_val_steps: 0
