#!/usr/bin/env bash
# Unpacks qemu and an AArch64 Python with sakshi's dependencies into a folder, on Debian
# for x86-64. It needs no root and installs nothing. Usage: install_aarch64.sh FOLDER PYTHON
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1") python=$2

unpack() {
    local architecture=$1 state=$folder/apt-$1
    shift
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg-deb -x "$package" "$folder/$architecture"; done
    rm -r "$state"
}

unpack amd64 qemu-user-static
unpack arm64 python3 libstdc++6 libgomp1
[ -e "$folder/arm64/lib" ] || ln -s usr/lib "$folder/arm64/lib"
version=$(readlink "$folder/arm64/usr/bin/python3")

"$python" -c "import tomllib
print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > "$folder/requirements.txt"
"$python" -m pip install --quiet --upgrade --target "$folder/site" --only-binary :all: \
    --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 \
    --platform manylinux_2_31_aarch64 \
    --python-version "${version#python}" --constraint constraints.txt \
    --requirement "$folder/requirements.txt" gguf hypothesis pytest trustme

# With -0, this script is `sys.executable`, so that the processes it starts are emulated too.
cat > "$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/arm64/usr" PYTHONPATH="$PWD/src:$folder/site"
exec "$folder/amd64/usr/bin/qemu-aarch64-static" -L "$folder/arm64" -0 "$folder/python" \\
    "$folder/arm64/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"
