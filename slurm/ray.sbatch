#!/bin/bash
# Runs a plan on a Ray cluster that starts and ends inside the job. It needs no MPI.
#
#     sbatch --nodes=16 --gpus-per-node=8 ray.sbatch [PLAN [OUTPUT [OPTIONS...]]]
#
# Set LINKGAUGE_PYTHON if the python3 on your PATH is not the one that has linkgauge.
#SBATCH --job-name=linkgauge-ray
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive

python=${LINKGAUGE_PYTHON:-python3}
plan=${1:-survey}
output=${2:-runs/ray-$SLURM_JOB_ID}
options=("${@:3}")
# End of settings.

# This job's own address and token, so that it can neither meet nor end another Ray.
RAY_ADDRESS=$("$python" -m linkgauge.slurm.ray_nodes address) || exit
RAY_AUTH_TOKEN=$("$python" -c 'import secrets; print(secrets.token_hex(32))') || exit
export RAY_ADDRESS RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# One Ray process on each node, with the head on this one. Each ends when its input does.
nodes=$SLURM_JOB_NUM_NODES
exec {lifeline}> >(srun --ntasks="$nodes" --ntasks-per-node=1 --cpu-bind=none --gpu-bind=none \
    --mpi=none "$python" -m linkgauge.slurm.ray_nodes start)
step=$!
trap 'exec {lifeline}>&-; wait "$step"' EXIT
"$python" -m linkgauge.slurm.ray_nodes wait "$nodes" || exit

"$python" -m linkgauge run "$plan" --output="$output" --dispatch=ray \
    --ranks=$((nodes * ${SLURM_NTASKS_PER_NODE:-1})) "${options[@]}"
