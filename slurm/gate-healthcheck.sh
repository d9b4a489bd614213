#!/bin/bash
# Slurm's HealthCheckProgram: check this node, and drain it if it fails.
# The settings are in gate.conf, beside this file.
here=$(/usr/bin/dirname "$(/bin/readlink -f "$0")")
source "$here/gate-common.sh" || exit 1

occasion="health check"
if take_turn 0; then
    # A job's GPUs may have no process yet. One that comes after this question waits in its prolog.
    jobs=$(ask_slurm squeue --noheader --all --nodelist="$SLURMD_NODENAME" --format=%i) || jobs=unknown
    [[ -z $jobs ]] || show_only_gpus ""
    run_gate
elif [[ $refusal == "$ANOTHER_GATE" ]]; then
    exit 0
else
    unchecked "$refusal"
fi
act || exit 1
