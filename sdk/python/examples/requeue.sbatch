#!/bin/bash
# sbatch requeue.sbatch --model URL, from this folder, with ROLLBOX_URL and ROLLBOX_TOKEN set.
# The Rollbox nodes must run outside the allocation, so that the sandboxes outlive it.
#SBATCH --job-name=rollouts
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

# A requeued job keeps its id, and so finds its sandboxes again.
job="slurm-$SLURM_JOB_ID"
python3 worker.py "$job" "$@" > "$job.jsonl" &
worker=$!

# USR1 warns of the time limit, and the job requeues itself.
# TERM is a preemption, which SLURM requeues, or scancel, which must stay cancelled.
trap 'requeue=yes; kill -TERM $worker' USR1
trap 'kill -TERM $worker' TERM

# A signal ends `wait` early, while the worker is still pausing its sandboxes.
while kill -0 $worker 2> /dev/null; do wait $worker; done
wait $worker
status=$?
if [[ $requeue && $status == 143 ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit $status
