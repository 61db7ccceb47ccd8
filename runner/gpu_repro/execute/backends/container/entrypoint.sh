#!/bin/sh
# The `gpu-repro` command of our image.
set -e
set -- /opt/gpu-repro/venv/bin/python -I -m gpu_repro "$@"
# A plain `docker run` starts as root, and would leave files in the project that its owner cannot delete.
if [ "$(id -u)" = 0 ] && [ "$(stat -c %u .)" != 0 ]; then
  exec setpriv --reuid="$(stat -c %u .)" --regid="$(stat -c %g .)" --keep-groups "$@"
fi
exec "$@"
