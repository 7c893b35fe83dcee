#!/usr/bin/env bash
# Builds, times, tests and sanitises the shipped ops on a GPU, in under 10 minutes.
# It runs from the checkout, with no network. docs/cuda.md has the details.
set -uo pipefail

usage() {
  echo "usage: [PYTHON=python] $0 [--op A,B] [--limit SECONDS] [--rehearse] [FOLDER]" >&2
  exit 2
}

root=$(realpath "$(dirname "$0")/..")
device=cuda size=memory ops=() limit=580 out=
while (($#)); do
  case $1 in
    --rehearse) device=cpu size=cache ;;
    --op) (($# > 1)) && IFS=, read -ra ops <<<"$2" && shift || usage ;;
    --limit) [[ ${2:-} =~ ^[1-9][0-9]*$ ]] && limit=$2 && shift || usage ;;
    *) [[ $1 != -* && -z $out ]] && out=$1 || usage ;;
  esac
  shift
done
out=$(realpath -m "${out:-$root/bench_results/gpu}")
cd "$root" || exit 2

python=${PYTHON:-python3}
[ -z "${PYTHON:-}" ] && [ -x .venv/bin/python ] && python=.venv/bin/python
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

facts=$("$python" benchmarks/gpu_setup.py check "$device" "${ops[@]}") || exit 2
{ read -r machine && read -r package && read -r workers; } <<<"$facts"

mkdir -p "$out" || exit 2
rm -f "$out"/{build,bench,tests,memcheck,racecheck}.log "$out"/ops.cases.{json,png}
echo "$machine" | tee "$out/summary.txt"
status=0

note() { echo "$1" >>"$out/summary.txt"; }

note_failure() {
  note "$1"
  status=1
}

# step NAME PERCENT COMMAND...: it ends by that share of the limit, so spare time carries over.
# Its output is added to $log.log, by default NAME.log, and must match $proof if that is set.
step() {
  local file=${log:-$1}.log name=$1 left=$((limit * $2 / 100 - SECONDS)) start=$SECONDS
  shift 2
  echo "== $name"
  # On an interrupt, unlike a termination, pytest still explains the failures so far.
  timeout --signal=INT --kill-after=10 $((left > 1 ? left : 1)) "$@" 2>&1 </dev/null |
    tee -a "$out/$file"
  local code=${PIPESTATUS[0]}
  if ((code == 0)) && [ -n "${proof:-}" ] && ! grep -Eq "$proof" "$out/$file"; then code=1; fi
  case $code in
    0) note "$name: passed in $((SECONDS - start)) s" ;;
    124 | 137) note_failure "$name: OUT OF TIME; $file has what it got to" ;;
    *) note_failure "$name: FAILED, see $file" ;;
  esac
  return "$code"
}

finish() {
  echo "== summary"
  cat "$out/summary.txt"
  exit "$status"
}

step build 40 "$python" benchmarks/gpu_setup.py build "${ops[@]}" || finish

bench=(--device "$device" --size "$size" --dtype bfloat16 --seconds 0.1)
((${#ops[@]})) && bench+=(--op "$(IFS=, && echo "${ops[*]}")")
step bench 60 "$python" -m codegen bench --cases benchmarks/ops.cases.yaml "${bench[@]}" --out "$out"

# The workers fill the cores, so none may start a pool of its own.
export OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1
pytest=("$python" -m pytest -v --tb=short -p no:cacheprovider --rootdir "$package")
((workers > 1)) && pytest+=(-n "$workers")
for op in "${ops[@]}"; do pytest+=("$package/tests/test_$op.py"); done
((${#ops[@]})) || pytest+=("$package/tests")
# An emulated test may have `cuda` in its name too.
chosen="$device and not emulated"
step tests 78 "${pytest[@]}" -k "$chosen and not inductor"

sanitizer=$(PATH="${CUDA_HOME:-/usr/local/cuda}/bin:$PATH" command -v compute-sanitizer)

# sanitize TOOL PERCENT TESTS
sanitize() {
  # Torch's allocator rounds up and reuses blocks, which would hide a stray access.
  local checked=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1)
  if [ "$device" = cuda ]; then
    [ -n "$sanitizer" ] || {
      note_failure "$1: NOT RUN; compute-sanitizer was not found on PATH or in CUDA_HOME"
      return
    }
    checked+=("$sanitizer" --error-exitcode 1 --target-processes all --tool "$1")
  fi
  # The sanitizer's status alone does not show that the tests ran to their end.
  proof='^=+ [0-9]+ passed' step "$1" "$2" "${checked[@]}" "${pytest[@]}" -k "$chosen and $3"
}

sanitize memcheck 87 each_width
sanitize racecheck 93 every_rank

# These go last: they are the slowest, and they launch no kernel that the others have not.
log=tests step inductor 100 "${pytest[@]}" -k "$chosen and inductor"
finish
