# shellcheck shell=bash
# Source this after suite.sh.

# try_readme_examples: runs them here, against $QUERN_SERVER.
try_readme_examples() {
    cp -r "$PROJECT"/{README.md,docs} .
    PAGE=../README follow 'Store something' "s|http://127.0.0.1:7070|$QUERN_SERVER|; s/^curl/& --silent/"
    diff -r docs copy
    expect "the README's examples store and return a folder and a file" "$(tail -1 README.md)" "$(tail -1 "$SCRATCH/recipe.log")"
}
