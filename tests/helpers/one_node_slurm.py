"""A real Slurm of one node, in a network namespace that has only loopback. It needs root."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def can_start():
    return os.geteuid() == 0 and all(map(shutil.which, ("slurmctld", "slurmd", "munged", "unshare", "ip")))


@contextmanager
def one_node_slurm(folder):
    """Gives the words that run a command beside it."""
    folder.mkdir()
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(
                subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.PIPE)
            )
            stack.callback(process.terminate)
            return process

        # Slurm looks up addresses only of the families that some interface has, and 127.0.0.1 does not count.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && exec sleep 3600"
        holder = start("unshare", "--net", "sh", "-c", network)
        assert holder.stdout.readline()
        inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net", "env", f"SLURM_CONF={folder}/slurm.conf"]
        names = {"socket": "munge.socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start(
            "munged", "--foreground", "--force", *(f"--{key}={folder / name}" for key, name in names.items())
        )
        while not (folder / "munge.socket").exists():
            time.sleep(0.1)
        start(*inside, "slurmctld", "-D")
        start(*inside, "slurmd", "-D")
        deadline = time.monotonic() + 60
        while b"idle\n" not in subprocess.run([*inside, "sinfo", "-ho", "%t"], capture_output=True).stdout:
            assert time.monotonic() < deadline, (folder / "slurmctld.log").read_text()
            time.sleep(0.3)
        stack.callback(subprocess.run, [*inside, "scancel", "--me"])
        yield inside
