#!/usr/bin/env bash
# usage: whole.sh PYTHON
# Builds the last commit with an AArch64 Python from conda-forge, and checks the frozen bits in it.
# All of it is emulated but the compiler. It needs the network and micromamba.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
git archive --prefix=source/ HEAD | tar -x -C "$folder"
cd "$folder/source"

version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
micromamba create --quiet --yes --prefix "$folder/python" --platform linux-aarch64 \
  --override-channels --channel conda-forge "python=$version"
"$python" -m pip install --quiet --no-warn-conflicts --target "$folder/site" --only-binary=:all: \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  click Cython gmpy2 ml_dtypes mpmath msgspec numpy platformdirs psutil pytest rich safetensors setuptools

emulator="qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
# Presk runs a probe of the compiler's flags, which this machine can start only through the emulator.
cat > "$folder/cc" <<END
#!/bin/sh
aarch64-linux-gnu-gcc "\$@" || exit
case "\$*" in *"-o probe")
  mv probe probe.arm
  printf '#!/bin/sh\nexec $emulator probe.arm\n' > probe
  chmod +x probe
esac
END
chmod +x "$folder/cc"

# Bytecode and Cython's C are the same on any machine, and the emulator is slow to make them.
"$python" -m compileall -q presk
"$python" setup.py --version > /dev/null

unset OPENBLAS_CORETYPE
export CC=$folder/cc LDSHARED="$folder/cc -shared" CFLAGS=-O3
export PYTHONPATH=$PWD:$folder/site PRESK_CACHE=$folder/cache
$emulator "$folder/python/bin/python" setup.py --quiet build_ext --inplace
$emulator "$folder/python/bin/python" -m pytest --disable-warnings tests/compatibility/test_bits.py
