# shellcheck shell=bash
# The space figures of docs/images.md: ten builds of an image of Python with numpy and Django. In each, the one layer's
# files get new dates, as in a real build, and one of them another line.
source tests/interop/suite.sh
source "$PROJECT/tests/interop/registry.sh"
conda_install crane crane
conda_create "$SCRATCH/root" python=3.12
root/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action ignore numpy django

start_registry
start_light_quern main 'repack.idle = "off"'
for build in {1..10}; do
    echo "BUILD = $build" >>root/lib/python3.12/site-packages/django/__init__.py
    tar --create --sort name --mtime "2026-01-$build" --file layer.tar root
    crane append --oci-empty-base --new_layer layer.tar --new_tag "$REGISTRY/app:$build" &>crane.log
    crane copy "$REGISTRY/app:$build" "${QUERN_SERVER#http://}/images/app:$build" 2>crane.log
    quern repack >/dev/null
done
crane validate --remote "${QUERN_SERVER#http://}/images/app:10"
quern gc >/dev/null
read -r theirs ours < <(du --summarize --block-size 1 registry-data main-data | cut --fields 1 | xargs)
expect "Quern's $ours bytes of disk are at most a quarter of the registry's $theirs" 1 $((4 * ours <= theirs))
