"""Reads which overloads have a kernel for a device, from the table that torch was built from."""

from pathlib import Path

import yaml  # type: ignore[import-untyped]

TABLE = "torchgen/packaged/ATen/native/native_functions.yaml"


def dispatch_keys(table: Path, device: str) -> dict[str, list[str]]:
    """Maps each overload that has kernels for the device to their keys, such as SparseMPS."""
    entries = yaml.load(table.read_text(), yaml.CSafeLoader)
    by_name = {entry["func"].partition("(")[0]: entry for entry in entries}

    def keys_of(name: str) -> set[str]:
        entry = by_name[name]
        keys = {key.strip() for listed in entry.get("dispatch", ()) for key in listed.split(",")}
        if "ufunc_inner_loop" in entry:  # generated for these two
            keys |= {"CPU", "CUDA"}
        if delegate := entry.get("structured_delegate"):  # it passes on only its dense kernels
            keys |= keys_of(delegate) & {device.upper()}
        return {key for key in keys if key.endswith(device.upper())}

    return {f"aten::{name}": sorted(keys) for name in by_name if (keys := keys_of(name))}
