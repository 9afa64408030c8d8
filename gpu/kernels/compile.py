#!/usr/bin/env python3
"""Compiles the kernels to quern.ptx with NVRTC, which needs no GPU. With --check, only compares."""

import argparse
import ctypes
import importlib.metadata
import statistics
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
OPTIONS = [b"--gpu-architecture=compute_75", b"--std=c++17", b"--include-path=" + bytes(KERNELS)]
# About one run of NVRTC in fifteen picks other registers for the same source.
TRIES = 5


def load_nvrtc() -> ctypes.CDLL:
    wheel = importlib.metadata.distribution("nvidia-cuda-nvrtc-cu12")
    return ctypes.CDLL(str(wheel.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")))


def read_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_ptx() -> str:
    nvrtc = load_nvrtc()
    program = ctypes.c_void_p()
    source = (KERNELS / "quern.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"quern.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), (ctypes.c_char_p * len(OPTIONS))(*OPTIONS))
    log = read_text(nvrtc, program, "ProgramLog")
    if status or log:
        sys.exit(log or f"NVRTC failed with status {status}")
    return read_text(nvrtc, program, "PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if quern.ptx is out of date")
    committed = KERNELS / "quern.ptx"
    if not parser.parse_args().check:
        committed.write_text(statistics.mode(compile_ptx() for _ in range(TRIES)))
    elif all(committed.read_text() != compile_ptx() for _ in range(TRIES)):
        sys.exit("gpu/kernels/quern.ptx does not match the kernels: run `make ptx`")


if __name__ == "__main__":
    main()
