#!/bin/bash
# Trains on four nodes:
#
#   sbatch examples/train.sbatch examples/configs/choco.ini [section.key=value...]
#
# With checkpoint.directory set, the job saves and stops before its time limit, on SIGUSR1 and when
# it is pre-empted, and requeues itself until training is done.
#
# Options before the script's name, such as --nodes=8 or --partition=..., override those below.
# PROGRAM names your own training program.
#SBATCH --job-name=hearsay
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

experiment=${1:?usage: sbatch train.sbatch FILE [section.key=value...]}
shift
program=${PROGRAM:-$(command -v hearsay-mlp || echo build/bin/hearsay-mlp)}

export HEARSAY_SET="checkpoint.preemptible=yes ${HEARSAY_SET:-}"
for override in "$@"; do
  HEARSAY_SET+=" '${override//\'/\'\"\'\"\'}'"
done

# Slurm sets this itself only from version 23.02. A job with no limit has no date.
end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e | head -n 1) || true
export SLURM_JOB_END_TIME=${end:-${SLURM_JOB_END_TIME:-}}

# srun's status is the worst of any rank's, so it cannot tell how a run ended that lost one.
export HEARSAY_OUTCOME=$PWD/.hearsay-outcome-$SLURM_JOB_ID
rm -f "$HEARSAY_OUTCOME"

# Unless time is up, SIGTERM here means that the job is cancelled or that Slurm requeues it itself.
ending=false
trap '[[ $SLURM_JOB_END_TIME =~ ^[0-9]+$ ]] && (($(date +%s) >= SLURM_JOB_END_TIME - 2)) || ending=true' TERM
trap 'scancel --signal=USR1 "$SLURM_JOB_ID"' USR1

# Hearsay needs no MPI. If a rank dies, the others stay: to go on, or to say which.
srun --mpi=none --kill-on-bad-exit=0 --wait=0 --no-kill "$program" "$experiment" &
step=$!

# A rank that was left out may hang for ever, so a run that has stopped gets only so long to exit.
outcome='' lost=0 patience=20
read_outcome() {
  ls >/dev/null # makes NFS look again
  [[ ! -s $HEARSAY_OUTCOME ]] || read -r outcome lost <"$HEARSAY_OUTCOME" || true
}
while ((patience > 0)) && kill -0 "$step" 2>/dev/null; do
  sleep 0.5 || true
  read_outcome
  [[ $outcome != stopped ]] || ((lost == 0)) || patience=$((patience - 1))
done
read_outcome
rm -f "$HEARSAY_OUTCOME"

if [[ $outcome == stopped ]] && $ending; then
  echo "train.sbatch: the run is saved. Slurm has ended this job, so it does not requeue itself" >&2
elif [[ $outcome == stopped ]]; then
  scontrol requeue "$SLURM_JOB_ID"
elif ((lost == 0)); then
  wait "$step"
fi
