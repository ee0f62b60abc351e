#!/busybox sh
# The initramfs's program: mounts the system's disk and the source's, and hands over to init.sh.
set -e
for module in /*.ko; do /busybox insmod "$module"; done
/busybox mkdir -p /dev /root
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t ext4 /dev/vdb /root/work
exec /busybox switch_root /root /bin/sh /work/tests/machines/init.sh
