#!/bin/bash
# A Slurm batch script that runs a Hearsay experiment on four nodes:
#
#   sbatch examples/train.sbatch examples/configs/choco.ini [section.key=value...]
#
# With checkpoint.directory set, the run saves a checkpoint and stops shortly before the time limit,
# on SIGUSR1, or when Slurm pre-empts the job. The job is then requeued until training is done.
#
# Options given to sbatch before the script's name, such as --nodes=8 or --partition=..., override
# the directives below. Set PROGRAM to run your own training program instead of hearsay-mlp.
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

# Slurm sets SLURM_JOB_END_TIME itself only from version 23.02. For a job with no time limit,
# squeue prints no timestamp.
end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e | head -n 1) || true
export SLURM_JOB_END_TIME=${end:-${SLURM_JOB_END_TIME:-}}

# srun returns the worst exit status of any rank, which does not tell how a run ended after losing
# a rank. So the run writes its outcome, and the number of lost ranks, to this file.
export HEARSAY_OUTCOME=$PWD/.hearsay-outcome-$SLURM_JOB_ID
rm -f "$HEARSAY_OUTCOME"

# A SIGTERM before the time limit means that the job was cancelled or that Slurm is requeueing it.
# In both cases this script must not requeue the job.
ending=false
trap '[[ $SLURM_JOB_END_TIME =~ ^[0-9]+$ ]] && (($(date +%s) >= SLURM_JOB_END_TIME - 2)) || ending=true' TERM
trap 'scancel --signal=USR1 "$SLURM_JOB_ID"' USR1

# Hearsay needs no MPI. If a rank dies, Slurm must leave the other ranks running, so that they can
# continue without it or report which rank failed.
srun --mpi=none --kill-on-bad-exit=0 --wait=0 --no-kill "$program" "$experiment" &
step=$!

# An excluded rank may hang for ever and keep srun alive. So a run that has stopped after losing a
# rank gets only 10 seconds to exit.
outcome='' lost=0 patience=20
read_outcome() {
  ls >/dev/null # makes NFS refresh its cache of the directory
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
