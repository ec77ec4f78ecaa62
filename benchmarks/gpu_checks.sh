#!/usr/bin/env bash
# Everything that needs a CUDA device: the parity tests, then the benchmarks. Arguments go to pytest.
# A failed step does not stop the others, but sets the exit status.
set -uo pipefail
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "PyTorch finds no CUDA device")' || exit
status=0
# Only those files, since others import extras that these do not need.
python -m pytest -m cuda $(grep -rl --include="test_*.py" mark.cuda tests) "$@" || status=1
python benchmarks/gpu.py || status=1
for benchmark in bilateral training; do
    python "benchmarks/$benchmark.py" --device cuda || status=1
done
exit $status
