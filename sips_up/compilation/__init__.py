"""Kernel compilation with numba. No other package imports numba's internals or llvmlite.

decorators       `compile_kernel`, and the decorators for functions that kernels call
codegen          compiler pipelines that optimise each kernel once
cache            the disk cache of compiled kernels
fingerprint      the key of that cache
intrinsics       SIMD, bit and callback operations for kernels
struct_pointer   `StructPointer`, which passes many arrays as one argument
clock            CPU timing, and the time spent loading kernels
"""
