#!/bin/bash
# usage: sbatch [OPTION]... train.sbatch JOB RUN [FLAG OF tbe launch]...
# Trains a job over as many time limits as it takes. Five minutes before each limit, it saves the run
# and queues itself again. Options of sbatch override the lines below.
#SBATCH --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 --exclusive
#SBATCH --time=24:00:00 --signal=B:USR1@300 --requeue --no-kill --open-mode=append
job=$1 run=$2
hosts=$(scontrol show hostnames | paste -sd,)

tbe launch -n "$SLURM_NTASKS" --hosts "$hosts" --config "$job" --out "$run" "${@:3}" &
launcher=$!

# The warning is not SIGTERM, since scancel sends that too, and a cancelled job must stay cancelled.
out_of_time=
trap 'out_of_time=yes; kill -TERM $launcher' USR1
# Slurm ends the job when this script ends, so it stays until the launcher has saved.
trap 'out_of_time=; kill -TERM $launcher' TERM

# A signal cuts a wait short, and only the last wait gives the launcher's status.
while kill -0 $launcher 2>/dev/null; do wait $launcher; done
wait $launcher || exit
if [[ $out_of_time ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
