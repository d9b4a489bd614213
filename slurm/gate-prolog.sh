#!/bin/bash
# Slurm's Prolog: check this node and the GPUs of the job that is about to start on it.
# If this fails, Slurm requeues the job. The settings are in gate.conf, beside this file.
here=$(/usr/bin/dirname "$(/bin/readlink -f "$0")")
source "$here/gate-common.sh" || exit 1

# The GPUs of other jobs may have no process yet, so only Slurm knows that they are taken.
show_only_gpus "${SLURM_JOB_GPUS:-}"
occasion="job ${SLURM_JOB_ID:-}"
if take_turn $((DEADLINE_S + 11)); then
    run_gate
else
    unchecked "$refusal"
fi
act || exit 1
