#!/usr/bin/env bash
#SBATCH --ntasks=2
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@60

# When Slurm takes the job away, the ranks get SIGTERM, and Slurm puts the job back in the queue.
trap '' TERM
srun --mpi=pmix lacuna train "$@" --shard-tables --continue --checkpoint-seconds 10 --cache rows.cache
status=$?
# After the warning of the time limit, the job has to ask for another turn itself.
[[ $status -ne 75 ]] || scontrol requeue "$SLURM_JOB_ID"
exit "$status"
