#!/bin/sh
# Builds the program, runs it, and compares its result with the native backend's, byte for byte.
set -e
cd "$(dirname "$0")/.."
${MAKE:-make} -s --no-print-directory model
./model @files@conformance/out.psk.d
cmp conformance/out.psk.d conformance/native.psk.d
echo "the result equals the native backend's, byte for byte"
presk=${PRESK:-presk}
if @has_exact@ && command -v "$presk" > /dev/null; then
    echo "its distance from the exact reference:"
    "$presk" data diff conformance/out.psk.d conformance/exact.psk.d || true
fi
