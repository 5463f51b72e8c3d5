"""`.psk.d` files put together by hand, as an oracle for their readers and writers."""

import struct

PAIR = "(idx[300][2], ℝ[])"
# One sample, ([7, 258], -1.5): in version 1, and in version 2 with a bfloat16.
_TYPE_AND_COUNT = "14000000 286964785b3330305d5b325d2c20e2849d5b5d29 0100000000000000"
PAIR_V1 = bytes.fromhex(f"50534b44 0100 {_TYPE_AND_COUNT} 07000201 000000000000f8bf")
PAIR_V2 = bytes.fromhex(f"50534b44 0200 {_TYPE_AND_COUNT} 020000000002 07000201 c0bf")


def container(type_text, count, payload=b"", codes=None, table=None):
    text, version = type_text.encode(), 1 if codes is None else 2 if table is None else 3
    header = b"PSKD" + struct.pack("<HI", version, len(text)) + text
    encodings = b"" if codes is None else struct.pack("<I", len(codes)) + bytes(codes)
    names = b"" if table is None else struct.pack("<I", len(table)) + table
    return header + struct.pack("<Q", count) + encodings + names + payload
