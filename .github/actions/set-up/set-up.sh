# Install the cuwheels that this file belongs to, with $PYTHON, and prepare a runner for it.
set -eu
root=$(realpath "$(dirname "$0")/../../..")
if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
    # A hosted runner promises 14 GB, and one stack takes about 8.
    sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/ghc
    # Ubuntu 24.04 forbids the sandbox's user namespaces.
    sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
fi
"$PYTHON" -m venv "$RUNNER_TEMP/cuwheels"
"$RUNNER_TEMP/cuwheels/bin/pip" install --constraint "$root/constraints.txt" --editable "$root[hf,s3]"
# Only the command itself, so that the job's own `python` stays what it was.
mkdir -p "$RUNNER_TEMP/cuwheels-bin"
ln -sf "$RUNNER_TEMP/cuwheels/bin/cuwheels" "$RUNNER_TEMP/cuwheels-bin"
echo "$RUNNER_TEMP/cuwheels-bin" >>"$GITHUB_PATH"
