#!/bin/bash
# A real SLURM (Debian 12, 22.05) on loopback, as root, without systemd or cgroups.
#   apt-get install --no-install-recommends slurm-wlm munge slurmdbd mariadb-server
#   local-cluster.sh up DIR; export SLURM_CONF=DIR/slurm.conf; ...; local-cluster.sh down DIR
# With accounting there is a second cluster, `west`, of one node. It has a strict site's rules:
# no requeues, and a filter that refuses --gres and --requeue.
# Knobs: ACCT=0 (no slurmdbd/MariaDB), NODES=2, PORT=16810 (uses PORT..PORT+10+NODES), CRED_EXPIRE=10.
# Keep DIR short: it holds unix sockets (107-character limit).
set -euo pipefail
[ $# = 2 ] || { echo "usage: $0 up|down DIR" >&2; exit 2; }
D=$(realpath -m "$2"); ACCT=${ACCT:-1}; NODES=${NODES:-2}; PORT=${PORT:-16810}
export SLURM_CONF=$D/slurm.conf PATH=$PATH:/usr/sbin

await() { local end=$((SECONDS + 40)); until "$@" >/dev/null 2>&1; do
  [ $SECONDS -lt $end ] || { echo "timed out: $* (see $D/log)" >&2; return 1; }; sleep 0.1; done; }
# True only if the pid is alive and was started for this DIR (guards against stale pid files).
ours() { grep -qzxF -e "SLURM_CONF=$SLURM_CONF" -e "SLURM_CONF=$D/west/slurm.conf" "/proc/$1/environ" 2>/dev/null; }
gone() { ! ours "$1"; }
stop() { [ -s "$1" ] || return 0; local p; p=$(cat "$1")
  if ours "$p"; then kill "$p"; await gone "$p" || kill -9 "$p"; fi; rm -f "$1"; }
start() { local n=$1; shift; setsid "$@" </dev/null >>"$D/log/$n.out" 2>&1 & echo $! >"$D/pid/$n"; }
idle() { [ "$(sinfo -h -N -p main -t idle -o %t | grep -cx idle)" = "$NODES" ]; }
west_idle() { sinfo -M west -h -t idle -o %t | grep -qx idle; }
empty() { [ -z "$(squeue -h)" ]; }
listening() { : <>"/dev/tcp/127.0.0.1/$1"; }

down() {
  if [ -s "$D/pid/slurmctld" ] && ours "$(cat "$D/pid/slurmctld")"; then
    [ ! -s "$D/pid/slurmctld-west" ] || timeout 10 scancel -M west -u root || true
    timeout 10 scancel -u root || true; await empty || true; fi
  for f in "$D"/pid/slurmd-* "$D"/pid/{slurmctld-west,slurmctld,slurmdbd,mariadbd,munged}; do stop "$f"; done
}

west() {
  mkdir -p west/{log,run,state,spool-w1}; cp cgroup.conf cli_filter.lua west
  { sed -E "/^(NodeName|PartitionName)/d; s/^ClusterName=.*/ClusterName=west/
      s/^SlurmctldPort=.*/SlurmctldPort=$((PORT + 3))/; /(Location|Dir|File)=/s|=$D/|=$D/west/|" slurm.conf
    echo "JobRequeue=0"
    echo "NodeName=w1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((PORT + 4)) CPUs=8 RealMemory=16000 Gres=gpu:4"
    echo "PartitionName=strict Nodes=w1 Default=YES"; } >west/slurm.conf
  echo "NodeName=w1 Name=gpu File=$D/gpu/n1-[0-3]" >west/gres.conf
  [ "$1" = 0 ] || sacctmgr -i add cluster west >/dev/null
  SLURM_CONF=$D/west/slurm.conf start slurmctld-west slurmctld -D
  await listening $((PORT + 3))
  SLURM_CONF=$D/west/slurm.conf start slurmd-w1 slurmd -D -N w1
  await west_idle
}

up() {
  [ ! -s "$D/pid/munged" ] || { echo "already up (or stale): run down first" >&2; exit 1; }
  mkdir -p "$D"/{log,pid,run,state,gpu}; cd "$D"; trap down EXIT
  [ -f munge.key ] || (umask 077; head -c 128 /dev/urandom >munge.key)
  start munged munged -F --force --key-file="$D/munge.key" --socket="$D/run/munge" \
    --pid-file="$D/run/munged.pid" --seed-file="$D/run/munge.seed" --origin=127.0.0.1
  cat >slurm.conf <<E
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$PORT
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$D/run/munge,cred_expire=${CRED_EXPIRE:-10}
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool-%n
SlurmctldPidFile=$D/run/slurmctld.pid
SlurmdPidFile=$D/run/slurmd-%n.pid
SlurmctldLogFile=$D/log/slurmctld.log
SlurmdLogFile=$D/log/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
ReturnToService=2
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
GresTypes=gpu
CliFilterPlugins=lua
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
E
  cat >cli_filter.lua <<E
function slurm_cli_setup_defaults() return slurm.SUCCESS end
function slurm_cli_post_submit() return slurm.SUCCESS end
function slurm_cli_pre_submit(options)
  if options["type"] ~= "sbatch" or options["partition"] ~= "strict" then return slurm.SUCCESS end
  if options["gres"] then slurm.log_error("--gres is not allowed here") return slurm.ERROR end
  if options["requeue"] == "requeue" then slurm.log_error("--requeue is not allowed here") return slurm.ERROR end
  return slurm.SUCCESS
end
E
  echo 'CgroupPlugin=cgroup/v1' >cgroup.conf; : >gres.conf
  for i in $(seq "$NODES"); do
    mkdir -p "spool-n$i"; for g in 0 1 2 3; do ln -sfn /dev/null "gpu/n$i-$g"; done  # must stat as devices
    echo "NodeName=n$i NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((PORT + 10 + i)) CPUs=8 RealMemory=16000 Gres=gpu:4" >>slurm.conf
    echo "NodeName=n$i Name=gpu File=$D/gpu/n$i-[0-3]" >>gres.conf
  done
  await munge -n -S "$D/run/munge"
  if [ "$ACCT" = 1 ]; then
    cat >>slurm.conf <<E
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((PORT + 1))
AccountingStoragePass=$D/run/munge
AccountingStorageEnforce=associations,limits,qos
AccountingStorageTRES=gres/gpu
E
    local fresh=0 pw; [ -f db.pw ] || (umask 077; od -An -N12 -tx1 /dev/urandom | tr -d ' \n' >db.pw); pw=$(cat db.pw)
    (umask 077; cat >slurmdbd.conf <<E
AuthInfo=socket=$D/run/munge
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort=$((PORT + 1))
CommunicationParameters=NoInAddrAny
SlurmUser=root
PidFile=$D/run/slurmdbd.pid
LogFile=$D/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$((PORT + 2))
StorageUser=slurm
StoragePass=$pw
E
    )
    [ -d db ] || { fresh=1; mariadb-install-db --no-defaults --user=root --datadir="$D/db" --skip-test-db --skip-name-resolve >log/install-db.out 2>&1; }
    start mariadbd mariadbd --no-defaults --user=root --datadir="$D/db" --socket="$D/run/mysql" --pid-file="$D/run/mysql.pid" \
      --bind-address=127.0.0.1 --port=$((PORT + 2)) --skip-name-resolve --innodb-flush-log-at-trx-commit=0
    await mariadb --no-defaults -S "$D/run/mysql" -e 'select 1'
    mariadb --no-defaults -S "$D/run/mysql" -e "create user if not exists slurm@'127.0.0.1' identified by '$pw'; grant all on slurm_acct_db.* to slurm@'127.0.0.1'"
    start slurmdbd slurmdbd -D
    await listening $((PORT + 1))
    [ $fresh = 0 ] || sacctmgr -i add cluster local >/dev/null
  fi
  start slurmctld slurmctld -D
  await listening "$PORT"
  for i in $(seq "$NODES"); do start "slurmd-n$i" slurmd -D -N "n$i"; done
  await idle
  [ "$ACCT" = 0 ] || west "$fresh"
  trap - EXIT; echo "export SLURM_CONF=$SLURM_CONF"
}
case $1 in up) up ;; down) down ;; *) echo "usage: $0 up|down DIR" >&2; exit 2 ;; esac
