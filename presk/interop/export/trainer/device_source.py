"""A trainer's kernels and grids for a GPU as files, with the record of what they demand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from presk.backends.cuda import modules
from presk.backends.cuda.driver import OLDEST_DRIVER
from presk.backends.cuda.source import module_text, name_of
from presk.backends.cuda.tasks import THREADS
from presk.interop.export.c.text import listed, string
from presk.interop.export.directory import Content
from presk.interop.export.templates import filled
from presk.interop.export.trainer.grids import DeviceCall
from presk.interop.export.trainer.source import DRIVER, region_text

# A cubin runs on every device of its major version. Later ones compile the last one's PTX.
ARCHITECTURES = (80, 90)


def device_files(
    calls: Mapping[str, DeviceCall], ordinal: int, arena: int
) -> tuple[dict[str, Content], dict[str, Any]]:
    shared: dict[str, int] = {}
    for entry in (entry for call in calls.values() for entry in call.entries):
        shared[entry.text] = max(entry.shared, shared.get(entry.text, 0))
    source, names = module_text(shared), [name_of(text) for text in shared]
    built = {x: modules.build(source, x) for x in ARCHITECTURES}
    registers = {
        x: {name: own.resources[name].registers for name in names} for x, own in built.items()
    }
    images: dict[str, tuple[int, Content]] = {f"sm_{x}.cubin": (x, built[x].cubin) for x in built}
    newest = max(built)
    images[f"compute_{newest}.ptx"] = newest, modules.portable_ptx(source, newest, built[newest])
    rows = []
    for file, (x, _) in images.items():
        is_ptx, most = file.endswith(".ptx"), max(registers[x].values())
        driver = modules.release() if is_ptx else OLDEST_DRIVER
        rows.append(f"{{{x // 10}, {int(is_ptx)}, {driver}, {most}, {_label(file)}}}")
    most_shared, numbers = max(shared.values()), {text: k for k, text in enumerate(shared)}
    tables = [
        *(f"IMAGE({_label(file)}, {string(file)})" for file in images),
        *(_call(name, call, numbers) for name, call in calls.items()),
        _array("image", "images", rows),
        _array("char *const", "kernels", list(map(string, names))),
        _array("device_call *const", "calls", [f"&{name}" for name in calls]),
    ]
    sizes = ordinal, OLDEST_DRIVER, THREADS, most_shared, f"{arena}u", len(rows), len(names)
    fields = ", ".join(map(str, (*sizes, len(calls))))
    text = filled(DRIVER / "cuda" / "kernels.c.in", tables="\n\n".join(tables), sizes=fields)
    files: dict[str, Content] = {"kernels.c": text, "kernels.cu": source}
    files |= {file: content for file, (_, content) in images.items()}
    files |= {path.name: path for path in sorted((DRIVER / "cuda").glob("*.[ch]"))}
    demands = {
        "instruction_sets": [file.partition(".")[0] for file in images],
        "driver_version": OLDEST_DRIVER,
        "driver_version_for_ptx": modules.release(),
        "device_bytes": arena,
        "threads_per_block": THREADS,
        "kernels": {
            name: {
                "registers": {f"sm_{x}": registers[x][name] for x in built},
                "shared_bytes": size,
            }
            for name, size in zip(names, shared.values(), strict=True)
        },
    }
    return files, demands


def _label(file: str) -> str:
    return file.partition(".")[0]


def _array(ty: str, name: str, rows: Sequence[str]) -> str:
    """C has no empty array."""
    return listed(
        rows or ["{0}" if ty in ("grid", "region") else "0"],
        f"static const {ty} {name}[] = {{",
        "};",
    )


def _call(name: str, call: DeviceCall, kernels: Mapping[str, int]) -> str:
    grids = [f"{{{kernels[x.text]}, {x.blocks}, {x.shared}, {x.start}}}" for x in call.entries]
    arrays = {
        "grids": ("grid", grids),
        "words": ("int64_t", list(map(str, call.words.tolist()))),
        "is_offset": ("unsigned char", [str(int(flag)) for flag in call.is_offset]),
        "sent": ("region", list(map(region_text, call.sent))),
        "fetched": ("region", list(map(region_text, call.fetched))),
    }
    counts = (str(len(rows)) for field, (_, rows) in arrays.items() if field != "is_offset")
    fields = [*counts, *(f"{name}_{field}" for field in arrays), region_text(call.scalars)]
    lines = (_array(ty, f"{name}_{field}", rows) for field, (ty, rows) in arrays.items())
    return "\n".join([*lines, listed(fields, f"static const device_call {name} = {{", "};")])
