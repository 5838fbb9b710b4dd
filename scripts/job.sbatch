#!/bin/bash
# Activate the environment, then run: sbatch scripts/job.sbatch experiment=mnist trainer=ddp
# Add your own --gpus-per-node, --cpus-per-task, --mem and --time, here or before the script's name.
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

exec srun --kill-on-bad-exit losslab train "$@"
