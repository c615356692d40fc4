# hydra/launcher=slurm submits each job of a sweep through submitit.
defaults:
  - submitit_slurm

submitit_folder: ${hydra.sweep.dir}/../../.submitit/%j # in the sweep's own folder
partition: null
cpus_per_task: 8
gpus_per_node: null
mem_gb: 16
timeout_min: 120
array_parallelism: 32
