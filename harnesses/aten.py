"""Fuzzes every ATen operator of the installed torch.

python harnesses/aten.py -max_total_time=60            alone: stops at the first fault
opfuzz run harnesses/aten.py --time 60                 supervised: carries on, and triages
"""

import sys

import opfuzz

harness = opfuzz.Harness(operators=["aten::*"])

if __name__ == "__main__":
    import atheris

    target = harness.target()
    atheris.Setup(sys.argv, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()
