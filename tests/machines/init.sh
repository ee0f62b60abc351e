#!/bin/sh
# Process 1 of an emulated machine: sets the system up, then runs /work/job.sh as an ordinary user.
export PATH=/opt/venv/bin:/usr/bin:/usr/sbin LANG=C.UTF-8

set_up() {
  mount -t proc proc /proc
  mount -t sysfs sys /sys
  mount -t devtmpfs dev /dev
  mkdir /dev/pts /dev/shm
  mount -t devpts -o ptmxmode=666 devpts /dev/pts
  mount -t tmpfs shm /dev/shm
  ln -s /proc/self/fd /dev/fd
  ldconfig
  busybox ip link set lo up
  echo 1 >/proc/sys/kernel/yama/ptrace_scope
  chmod 1777 /tmp
  chown -R tester: /home/tester /work
}

# Real network disks for test_disks.py: a folder of the host over 9p, and NFS on the loopback.
mount_network_disks() {
  mkdir -p /mnt/9p /mnt/nfs /srv/nfs /var/lib/nfs
  modprobe -a 9p 9pnet_virtio nfsd nfsv4
  mount -t 9p -o trans=virtio share /mnt/9p
  mount -t nfsd nfsd /proc/fs/nfsd
  touch /var/lib/nfs/etab
  exportfs -i -o rw,fsid=0,no_subtree_check 127.0.0.1:/srv/nfs
  rpc.mountd --no-nfs-version 3
  rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10
  mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /mnt/nfs
  chmod 1777 /mnt/9p /srv/nfs
}

set_up
if [ "$(uname -m)" = x86_64 ]; then
  mount_network_disks
  find /lib/modules -name '*_diag.ko' -delete # As on trimmed kernels.
fi
cd /work
HOME=/home/tester setpriv --reuid tester --regid tester --clear-groups bash job.sh </dev/null
echo "The machine's exit status: $?"
busybox poweroff -f
