#!/usr/bin/env bash
# train.py behind flags. Written for bash 3.2, which macOS has.
set -eo pipefail

usage() {
  cat <<'END'
Usage: train_launcher.sh --model M [--data P] [--epochs N] [--lr R] [--output DIR] [--cloud] [...]

  --model M     the model, such as tft, mamba2, cfc, dqn or ppo
  --data P      a file, folder, glob or URL (default: the built-in sample)
  --epochs N    the most passes over the data (default: 20)
  --lr R        the learning rate (default: 0.0001)
  --output DIR  the run's folder; the same command again resumes it
                (default: a new folder under ml/trained_models in the checkout)
  --cloud       train over ssh, on TRAINSHED_GPU_HOST or launcher.host=HOST
  --help        this page; `-- --help` shows train.py's

Other arguments go to train.py as they are, such as hardware=l4 or dry_run=true.
END
}

refuse() {
  printf 'Error: %s\n' "$1" >&2
  exit 2
}

# Print KEY="TEXT" in Hydra's grammar. There a backslash is special only before a quote or ${.
quoted() {
  local rest=$2 text='' slashes='' char
  while [[ -n $rest ]]; do
    char=${rest:0:1}
    rest=${rest:1}
    if [[ $char == \\ ]]; then
      slashes+=$char
      continue
    fi
    if [[ $char == \" || $char${rest:0:1} == \$\{ ]]; then
      slashes+=$slashes\\
    fi
    text+=$slashes$char
    slashes=''
  done
  printf '%s="%s"' "$1" "$text$slashes$slashes"
}

is_passed() {
  local word
  for word in "${passed[@]}"; do
    case $word in "$1="* | "+$1="* | "++$1="*) return 0 ;; esac
  done
  return 1
}

# A folder that collects runs gets one more, instead of becoming a run itself.
collects_runs() {
  local status
  [[ /${1%/} == */ml/trained_models ]] && return 0
  [[ -e $1/status.json || -e $1/sweep.json ]] && return 1
  for status in "$1"/*/status.json; do
    [[ -e $status ]] && return 0
  done
  return 1
}

script=${BASH_SOURCE[0]}
while [[ -L $script ]]; do
  link=$(readlink "$script")
  [[ $link == /* ]] || link=$(dirname "$script")/$link
  script=$link
done
root=$(CDPATH='' cd -P "$(dirname "$script")/.." && pwd)

model='' data='' epochs='' lr='' output='' cloud='' passed=()
while (($#)); do
  case $1 in
    --help | -h) usage && exit ;;
    --cloud) cloud=true ;;
    --cloud=*) refuse "--cloud takes no value. Name the machine with launcher.host=HOST." ;;
    --model=* | --data=* | --epochs=* | --lr=* | --output=*)
      flag=${1%%=*}
      [[ -n ${1#*=} ]] || refuse "$flag needs a value."
      printf -v "${flag#--}" %s "${1#*=}"
      ;;
    --model | --data | --epochs | --lr | --output)
      [[ -n $2 && $2 != --* ]] || refuse "$1 needs a value."
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    --) passed+=("${@:2}") && break ;;
    *) passed+=("$1") ;;
  esac
  shift
done

words=()
if [[ -n $model ]]; then
  words+=("model=$model")
elif ! is_passed model && [[ ${passed[0]} != --help ]]; then
  refuse "--model is needed, such as --model tft. --help lists the flags."
fi
[[ -z $data ]] || words+=("$(quoted data.path "$data")")
is_passed epochs || words+=("epochs=${epochs:-20}")
is_passed lr || words+=("lr=${lr:-0.0001}")

if ! is_passed run_dir; then
  output=${output:-$root/ml/trained_models}
  if collects_runs "$output"; then
    name=${model:-run}
    output=${output%/}/$(date +%Y%m%d-%H%M%S)-${name//[^A-Za-z0-9_]/-}-$$
  fi
  words+=("$(quoted run_dir "$output")")
fi

if [[ -n $cloud ]]; then
  is_passed launcher || words+=(launcher=ssh)
  if ! is_passed launcher.host; then
    [[ -n $TRAINSHED_GPU_HOST ]] ||
      refuse "--cloud needs a machine. Set TRAINSHED_GPU_HOST=user@host, or add launcher.host=HOST."
    # One host is stored with the run. The launcher reads a pool of several for itself.
    [[ $TRAINSHED_GPU_HOST == *[,[:space:]]* ]] ||
      words+=("$(quoted launcher.host "$TRAINSHED_GPU_HOST")")
  fi
fi

exec "$root/scripts/train" "${words[@]}" "${passed[@]}"
