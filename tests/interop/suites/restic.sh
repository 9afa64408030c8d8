# shellcheck shell=bash
# restic: signed chunks over HTTP, and ranges.
source tests/interop/s3.sh
conda_install restic restic
make_tree tree
export RESTIC_PASSWORD=for-this-suite RESTIC_CACHE_DIR=$SCRATCH/cache

for scheme in http https; do
    start_s3 "$scheme"
    [[ $scheme == http ]] || export RESTIC_CACERT=$SCRATCH/cert.pem
    cd tree || exit
    follow restic
    cd .. || exit
    expect "$scheme: all data is read and checked" "no errors were found" "$(tail -1 recipe.log)"
    restic --quiet restore latest --target "$scheme" >/dev/null
    expect "$scheme: a backup is restored" "$(fingerprint tree)" "$(fingerprint "$scheme")"
done

# The other way round: restic takes the daemon's own backup off site.
unset RESTIC_REPOSITORY RESTIC_CACERT QUERN_CA_CERT
start_light_quern nightly
quern put --tree --name tree tree >/dev/null
restic --quiet --repo off-site init >/dev/null
PAGE=backup follow 'Every night, with a copy off site' "s|sftp:[^ ]*|off-site|; s|/mnt/backup|$SCRATCH/disk|"
restic --quiet --repo off-site restore latest --target brought >/dev/null
mv "brought$SCRATCH/disk/quern" restored-data
start_light_quern restored
quern get --tree tree -o from-off-site
expect "the nightly recipe's copy is a store" "$(fingerprint tree)" "$(fingerprint from-off-site)"
