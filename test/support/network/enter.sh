#!/bin/sh
# enter.sh MACHINE_DIR COMMAND...: becomes COMMAND, with that machine's name and accounts.
# Run it only in new mount and UTS namespaces. The empty /run and cron spool keep the real service managers out of reach.
set -e
machine=$1
shift
for file in passwd shadow group hosts pam.d; do mount --no-mtab --bind "$machine/etc/$file" "/etc/$file"; done
[ ! -d /var/spool/cron ] || mount --no-mtab -t tmpfs none /var/spool/cron
mount --no-mtab --bind "$machine/run" /run
hostname "${machine##*/}"
exec "$@"
