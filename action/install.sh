#!/usr/bin/env bash
# Gives the Action's steps a program to call. It has an environment of its own and stays off PATH,
# so that `python` goes on meaning the job's.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

refuse() {
  echo "::error title=gpu-repro::$1"
  exit 2
}

[[ $(uname) == Linux ]] || refuse "gpu-repro needs a Linux runner."

# `python3` may be too old or lack venv, with a better one beside it or later on PATH.
python=
while read -r candidate; do
  if "$candidate" -I -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' </dev/null 2>/dev/null; then
    python=$candidate
    break
  fi
done < <(type -aP python3 python python3.{10..19})
[[ $python ]] ||
  refuse "gpu-repro needs Python 3.10 or newer, with venv. Install python3-venv, or add actions/setup-python before this step."

# The dependencies last between jobs. The tool's own code always comes from this copy of the Action.
key=$({ "$python" -I -c 'import sys; print(sys.base_prefix, sys.version)'; cat "$root/locks/tool.txt"; } | sha256sum)
venv=${RUNNER_TOOL_CACHE:-$RUNNER_TEMP}/gpu-repro/${key:0:16}
mkdir -p "${venv%/*}"
(
  flock 9
  [[ ! -e $venv/ready ]] || exit 0
  # An image's constraints are for its own packages. A variable outranks pip.conf, whose index settings still count.
  export PIP_CONSTRAINT=/dev/null PIP_USER=0
  unset PIP_TARGET PIP_PREFIX PIP_ROOT
  "$python" -I -m venv --clear "$venv" &&
    "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check --requirement "$root/locks/tool.txt" &&
    "$venv/bin/python" -I -c 'import msgspec' && # a `target` in pip.conf would have put it elsewhere
    touch "$venv/ready"
) 9>"$venv.lock" ||
  refuse "gpu-repro could not install its dependencies. See pip's message above, and check the runner's index, proxy and pip.conf."

# A new folder each time, so that no earlier report can stand in for this one.
folder=$(mktemp -d "$RUNNER_TEMP/gpu-repro.XXXXXX")
printf '#!/usr/bin/env bash\nexec %q -I -c %q %q "$@"\n' "$venv/bin/python" \
  'import sys; sys.path.insert(0, sys.argv.pop(1)); from gpu_repro.cli.action import main; sys.exit(main())' \
  "$root/runner" >"$folder/step"
chmod +x "$folder/step"
printf 'step=%s\nout=%s\n' "$folder/step" "$folder/results" >>"$GITHUB_OUTPUT"
