#!/bin/bash
# Trains on four nodes:
#
#   sbatch examples/train.sbatch examples/configs/choco.ini [section.key=value...]
#
# Options before the script's name, such as --nodes=8 or --partition=..., override those below.
# PROGRAM names your own training program.
#SBATCH --job-name=hearsay
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=00:30:00
set -euo pipefail

experiment=${1:?usage: sbatch train.sbatch FILE [section.key=value...]}
shift
program=${PROGRAM:-$(command -v hearsay-mlp || echo build/bin/hearsay-mlp)}

for override in "$@"; do
  export HEARSAY_SET="${HEARSAY_SET:-} '${override//\'/\'\"\'\"\'}'"
done
# Hearsay needs no MPI. If a rank dies, the others stay to say which.
exec srun --mpi=none --kill-on-bad-exit=0 "$program" "$experiment"
