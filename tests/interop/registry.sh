# shellcheck shell=bash
# Debian's docker-registry. Source this after suite.sh.

# start_registry: sets REGISTRY to its address. Its data is in $SCRATCH/registry-data.
start_registry() {
    apt_unpack docker-registry docker-registry
    REGISTRY=127.0.0.1:$(free_port)
    cat >"$SCRATCH/registry.yml" <<END
version: 0.1
log: { level: error, accesslog: { disabled: true } }
storage: { filesystem: { rootdirectory: $SCRATCH/registry-data }, cache: { blobdescriptor: inmemory } }
http: { addr: "$REGISTRY" }
END
    # It takes every variable that begins with its name for a setting.
    start_server registry env --ignore-environment "$(command -v docker-registry)" serve "$SCRATCH/registry.yml"
    await_server curl --silent --fail --output /dev/null "http://$REGISTRY/v2/"
}
