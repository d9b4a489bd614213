#!/bin/bash
# Measures what traffic and a GEMM cost each other, on all nodes at once.
#
#     sbatch --nodes=1 --gpus-per-node=8 contention.sbatch [PLAN [OUTPUT [OPTIONS...]]]
#
# Set LINKGAUGE_PYTHON if the python3 on your PATH is not the one that has linkgauge.
#SBATCH --job-name=linkgauge-contention
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive

python=${LINKGAUGE_PYTHON:-python3}
plan=${1:-contention}
output=${2:-runs/contention-$SLURM_JOB_ID}
options=("${@:3}")
# End of settings.

# srun must reach MPI through the interface that the library was built for.
mpi=${SLURM_MPI_TYPE:-$("$python" -m linkgauge.slurm.mpi_type)} || exit

# Every rank sees all cores and GPUs of its node. Binding GPUs to ranks would cost peer access.
# If a rank dies, --wait ends the others rather than leave them to the time limit.
exec srun --mpi="$mpi" --cpu-bind=none --gpu-bind=none --wait=60 \
    "$python" -m linkgauge run "$plan" --output="$output" --dispatch=mpi "${options[@]}"
