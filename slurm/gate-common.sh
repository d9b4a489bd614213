# gate-prolog.sh and gate-healthcheck.sh share these functions, and have set $here.

source "$here/gate.conf" || return 1
umask 022
ANOTHER_GATE="another gate is still running"
outcome=unchecked line= run= has_gpus=yes

ask_slurm() { timeout -s KILL 3 "$@" 2>/dev/null 9>&-; }

# Test only the GPUs with these numbers. The others are still counted, and their errors read.
show_only_gpus() {
    export CUDA_VISIBLE_DEVICES=$1 ROCR_VISIBLE_DEVICES=$1
    unset HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
    [[ -n $1 ]] || has_gpus=
}

# Wait so many seconds for the node's lock, since two gates at once would slow each other.
take_turn() {
    refusal="$STATE cannot be written"
    mkdir -p "$STATE"/{passed,failed,unchecked} && exec 9>"$STATE/lock" || return 1
    refusal=$ANOTHER_GATE
    flock --timeout "$1" 9
}

unchecked() { outcome=unchecked line="gate: $SLURMD_NODENAME is not fully checked: ${1%.}."; }

# Set $outcome and $line. Output goes to files, since a worker that is stuck in a GPU's driver
# would hold a pipe open, and Slurm would wait for that.
run_gate() {
    local code folder baselines=()
    run=$STATE/unchecked/$(date -u +%Y%m%d-%H%M%S.%3N)
    for folder in "$STATE"/{passed,failed}; do
        [[ -z $(ls "$folder") ]] || baselines+=(--baseline "$folder")
    done
    HOME=$STATE timeout -s KILL $((DEADLINE_S + 2)) "${LINKGAUGE[@]}" run "${PLAN[@]}" -o "$run" \
        --dispatch local --set "run.deadline=${DEADLINE_S}s" --set run.output=line \
        --set run.busy_gpus=leave "${baselines[@]}" \
        </dev/null >"$STATE/last.out" 2>"$STATE/last.err" 9>&-
    code=$?
    line=$(tail -n 1 "$STATE/last.out")
    line=${line% Results are in *}
    # Python too exits with 1 if it cannot start, so a verdict takes both the code and the words.
    if [[ $code == 0 && $line == *" passed"* ]]; then
        outcome=passed
    elif [[ $code == 1 && $line == *" failed: "* ]]; then
        outcome=failed
    elif [[ $line != *" is not fully checked: "* ]]; then
        unchecked "linkgauge exited with $code: $(tail -n 1 "$STATE/last.err")"
    fi
}

# Drain the node with $line as the reason, unless it has one. Succeed if linkgauge's is on it.
drain() {
    local reason
    reason=$(ask_slurm sinfo --noheader --all --Node --nodes="$SLURMD_NODENAME" --format=%E) || return 1
    case ${reason%%$'\n'*} in
        none) ask_slurm scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN \
            Reason="linkgauge: ${line:0:400} ($occasion)" ;;
        linkgauge:*) ;;
        *) return 1 ;;
    esac
}

# Drain the node if need be, file the run, and log the line. Fail if no job should start here.
act() {
    local is_bad= folder=$outcome log=$STATE/gate.log
    [[ $outcome == failed || ($outcome == unchecked && $UNCHECKED == drain && -n $has_gpus) ]] && is_bad=yes
    # New errors count from the last baseline, so a run whose finding nobody was told of is none.
    [[ -z $is_bad ]] || drain || folder=unchecked
    if [[ -d $run ]]; then
        [[ $folder == unchecked ]] || mv "$run" "$STATE/$folder/"
        printf '%s\0' "$STATE/$folder"/* | head -z -n "-$KEEP" | xargs -0 rm -rf --
    fi
    echo "$(date -u +%FT%TZ) $occasion: $line" >>"$log" || logger -t linkgauge -- "$line"
    if [[ -n $run && $(wc -l <"$log") -gt 20000 ]]; then mv "$log" "$log.old"; fi
    echo "$line"
    [[ -z $is_bad ]]
}
