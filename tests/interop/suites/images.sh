# shellcheck shell=bash
# The recipes of docs/images.md, against Quern over TLS and through it to docker-registry.
no_skips=${QUERN_NO_SKIPS:-}
source tests/interop/suite.sh
source "$PROJECT/tests/interop/registry.sh"
apt_install openssl
apt_unpack containerd containerd
conda_install skopeo skopeo
conda_install crane crane
conda_install oras oras
conda_install helm kubernetes-helm
export PAGE=images HOME=$SCRATCH REGISTRY_AUTH_FILE=$SCRATCH/auth.json
mkdir -p .config/containers && echo '{"default": [{"type": "insecureAcceptAnything"}]}' >.config/containers/policy.json
echo >.config/containers/registries.conf
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=quern -addext subjectAltName=IP:127.0.0.1 \
    -addext basicConstraints=critical,CA:FALSE -keyout key.pem -out cert.pem 2>/dev/null
export SSL_CERT_FILE=$SCRATCH/cert.pem QUERN_CA_CERT=$SCRATCH/cert.pem

start_registry
start_light_quern main "tls = { cert_file = 'cert.pem', key_file = 'key.pem' }
$(recipe 'Mirror a registry' | sed "s|https://registry.example|http://$REGISTRY|")
mirror_of = 'registry.example'
$(quern token new ci --secret-file ci.secret 2>/dev/null)"
QUERN_TOKEN=$(cat ci.secret) node=${QUERN_SERVER#https://}
export QUERN_TOKEN
here="s/quern.example:7070/$node/g"
blobs() { find "$1" -type f -path '*/sha256/*' -printf '%f\n' | sort | xargs; }

mkdir root && real_bytes 3M >root/program && tar --create --file layer.tar root
skopeo copy --quiet tarball:layer.tar oci:image:latest
expect "a push without a login is refused" 1 \
    "$({ skopeo copy oci:image:latest "docker://$node/images/app:v1" 2>&1 || true; } | grep -c 'authentication required')"
follow skopeo "$here"
expect "skopeo pulls what it pushed" "$(blobs image)" "$(blobs pulled)"
skopeo copy --quiet --format v2s2 oci:image:latest "docker://$node/images/app:docker"
follow crane "$here" 2>crane.txt
expect "crane copies by mounts" "1.0 2" "$(cat recipe.log) $(grep -c 'mounted blob' crane.txt)"
crane index append --manifest "$node/images/app:v1" --manifest "$node/images/app:docker" --tag "$node/images/app:all" &>/dev/null
crane validate --remote "$node/images/app:docker" >/dev/null
expect "and makes an index of an OCI image and a Docker one" 2 "$(crane manifest "$node/images/app:all" | grep -o sha256: | wc -l)"
echo '{}' >sbom.json
follow oras "$here"
expect "oras finds what it attached, with no tag to help" "1 all docker v1" \
    "$(oras discover "$node/images/app:v1" | grep -c spdx) $(crane ls "$node/images/app" | xargs)"
helm create app >/dev/null && helm package app >/dev/null
follow helm "$here" 2>/dev/null
expect "helm pulls its chart" "$(cat app/values.yaml)" "$(cat charts/app/values.yaml)"
crane delete "$node/images/app@$(crane digest "$node/images/app:all")"
expect "a delete by digest takes the tag" "docker v1" "$(crane ls "$node/images/app" | xargs)"

oras copy --recursive --to-plain-http "$node/images/app:v1" "$REGISTRY/team/app:v1" >/dev/null
helm push --plain-http app-0.1.0.tgz "oci://$REGISTRY/charts" &>/dev/null
if ((EUID == 0)); then
    mkdir -p hosts/registry.example
    # Its own name for the registry leads nowhere, and is not to be looked up.
    recipe containerd | sed "$here; s|https://registry.example|http://127.0.0.1:1|" >hosts/registry.example/hosts.toml
    printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >containerd.toml
    start_server containerd containerd --config containerd.toml --root "$SCRATCH/c-root" --state "$SCRATCH/c-state" --address "$SCRATCH/c.sock"
    await_server test -S c.sock
    ctr --address c.sock images pull --snapshotter native --hosts-dir hosts registry.example/team/app:v1 >/dev/null
    expect "containerd pulls through the mirror, and unpacks" "$(sha256sum <root/program)" "$(find c-root -name program -exec cat {} + | sha256sum)"
    stop_server TERM 2
else
    echo "SKIPPED: containerd needs root"
    [[ -z $no_skips ]]
fi

through_mirror() {
    rm -rf mirrored charts
    skopeo copy --quiet --src-no-creds "docker://$node/hub/team/app:v1" oci:mirrored:v1
    expect "skopeo pulls through the mirror, $1" "$(blobs image)" "$(blobs mirrored)"
    expect "crane too" "PASS" "$(crane validate --remote "$node/hub/team/app:v1" | cut -c1-4)"
    expect "oras finds the attachment" 1 "$(oras discover --format table "$node/hub/team/app:v1" | grep -c spdx)"
    helm pull "oci://$node/hub/charts/app" --version 0.1.0 --untar --untardir charts &>/dev/null
    expect "and helm pulls the chart" "$(cat app/values.yaml)" "$(cat charts/app/values.yaml)"
}
through_mirror "with no login"
stop_server TERM 1
stop_server TERM 0
start_server main "$QUERN" serve --listen "$node" --data-dir main-data --config main.toml
await_quern main
through_mirror "after a restart with the registry down"
