# shellcheck shell=bash
# huggingface_hub through a mirror of a stand-in for the Hub, which holds a real model.
source tests/interop/suite.sh
pip_install huggingface_hub
export PAGE=mirrors HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_PROGRESS_BARS=1 HF_HUB_DISABLE_UPDATE_CHECK=1
PATH=$DEPS/venv/bin:$PATH
model=$DEPS/models/resnet18
if [[ ! -e $model ]]; then
    HF_HOME=$SCRATCH/first hf download timm/resnet18.a1_in1k README.md config.json model.safetensors --local-dir model >/dev/null
    rm -r model/.cache && mkdir -p "$DEPS/models" && mv model "$model"
fi
# The client is to work as it comes.
unset HF_HUB_DISABLE_XET HF_TOKEN

hub=$(free_port)
start_server hub python3 "$PROJECT/tests/interop/hub.py" "$hub" "$model" hub-secret
await_server curl --silent --output /dev/null "http://127.0.0.1:$hub"
start_light_quern main "$(recipe Models | sed "s|https://hub.example|http://127.0.0.1:$hub|")
origin_secret = 'hub-secret'
revalidate_after = '0s'"
sums() { (cd "$1" && sha256sum ./*); }

fetch_model() {
    export HF_HOME=$SCRATCH/home-$1
    follow huggingface_hub "s|http://quern.example:7070|$QUERN_SERVER|" 2>hf.log
    expect "a file and then a snapshot arrive, $1" "$(sums "$model")" "$(sums "$HF_HOME"/hub/models--team--model/snapshots/*)"
    expect "an absent file is told apart" False \
        "$(python3 -c 'import huggingface_hub; print(huggingface_hub.file_exists("team/model", "absent.json"))')"
}
fetch_model online
HF_HOME=$SCRATCH/tagged hf download team/model --revision v1 --local-dir tagged/v1 &>hf.log
expect "a tag of the same commit fetches no file again" "$(sums "$model") 1" "$(sums tagged/v1) $(grep -c 'GET /model.safetensors' hub.log)"
stop_server TERM 0
fetch_model offline
